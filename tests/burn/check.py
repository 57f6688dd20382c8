"""Real burn training on the simulated GPU. Run it with scripts/burn-check."""

import functools
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support import ALARMS, Run, line_of, traced, vramtrace

HERE = Path(__file__).resolve().parent
SOURCE = HERE / "src/main.rs"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "vramtrace-dev/burn"
STEPS = 200


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    @functools.cache
    def build(features, profile="dev"):
        """The program and its variables."""
        folder = tmp_path_factory.mktemp("burn")
        flags = ["--locked", "--target-dir", CACHE, "--no-default-features", "--features", features]
        flags += ["--profile", profile]
        # With this variable cubecl's build script leaves LLVM alone.
        subprocess.run(["cargo", "build", *flags], cwd=HERE, env={**os.environ, "DOCS_RS": "1"}, check=True)
        program = shutil.copy(CACHE / {"dev": "debug"}.get(profile, profile) / "burn-training", folder)
        # The loader wants LLVM's functions, though none is called.
        wanted = re.findall(r" U (\w+)$", subprocess.check_output(["nm", "-Du", program], text=True), re.M)
        stubs = "".join(f"void {name}(void) {{ __builtin_trap(); }}\n" for name in wanted)
        subprocess.run(
            ["cc", "-shared", "-xc", "-", "-o", folder / "llvm.so"], input=stubs.encode(), check=True
        )
        (folder / "include").mkdir()
        env = {"LD_PRELOAD": str(folder / "llvm.so"), "CUDA_PATH": str(folder)}
        # Lower levels first measure the device's speed, and overflow on kernels that take no time.
        return program, {**env, "CUBECL_AUTOTUNE_LEVEL": "full"}

    return build


def alone(built, folder, *arguments):
    program, env = built
    done = vramtrace("sim", "--", program, *arguments, env={**env, "VRAMTRACE_OUTPUT": str(folder)})
    return Run(done.stdout, done.stderr, folder)


def assert_leak(run, *statements, rate=None):
    """The one alarm is at these statements, and grows at `rate`, or as burn's own figures do."""
    (leak,) = run.findings(*ALARMS)
    assert {(site["file"], site["line"]) for site in leak["sites"]} == {
        (str(SOURCE), line_of(SOURCE, text)) for text in statements
    }
    steps = run.report["processes"][0]["steps"]
    assert (steps["count"], steps["line"]) == (STEPS, line_of(SOURCE, "for step in"))
    half_way, at_end = map(int, run.stdout.split())
    assert leak["bytes_per_step"] == pytest.approx(rate or (at_end - half_way) / (STEPS / 2), rel=0.002)


LEAKS = {
    "outputs": ["let hidden"],
    "loss": ["let loss"],
    "eval": ["None => Tensor", "let hidden", "let logits", "let loss"],
}


@pytest.mark.parametrize("mode", LEAKS)
def test_a_leak_has_the_users_lines_steps_and_growth(build, tmp_path, mode):
    assert_leak(alone(build("fusion"), tmp_path, mode), *LEAKS[mode])


@pytest.mark.parametrize("hazard", ["unsynced", "loader"])
def test_that_holds_however_burns_threads_keep_up(build, tmp_path, hazard):
    # burn's figures also have the batches that the loader has ready.
    assert_leak(alone(build("fusion"), tmp_path, "outputs", hazard), "let hidden", rate=256 * 256 * 4)


@pytest.mark.parametrize("hazard", ["synced", "unsynced", "loader"])
def test_a_healthy_run_is_clean(build, tmp_path, hazard):
    run = alone(build("fusion"), tmp_path, "healthy", hazard)
    assert run.report["processes"][0]["judged"] and run.findings(*ALARMS) == []


def test_the_command_gives_the_same(build, tmp_path):
    program, env = build("fusion")
    assert_leak(traced(tmp_path, program, "loss", env=env), "let loss")


@pytest.mark.parametrize("features", ["", "fusion,autotune"], ids=["plain", "tuned"])
def test_other_builds_of_burn_give_the_same(build, tmp_path, features):
    assert_leak(alone(build(features), tmp_path, "outputs"), "let hidden")


@pytest.mark.parametrize("mode", ["outputs", "loss"])
def test_an_optimised_build_gives_the_same(build, tmp_path, mode):
    # The optimiser may remove the allocations by which tensors are seen.
    assert_leak(alone(build("fusion", "release"), tmp_path, mode), *LEAKS[mode])
