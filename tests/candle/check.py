"""Real candle training on the simulated GPU. Run it with scripts/candle-check."""

import os
import subprocess
from pathlib import Path

import pytest
from support import ALARMS, Run, line_of, traced, vramtrace

HERE = Path(__file__).resolve().parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "vramtrace-dev/candle"
# A loss keeps its step's graph: the batch, the labels, and every result on the way from them.
BYTES_PER_STEP = 411_400


@pytest.fixture(scope="module")
def built():
    # candle links NVIDIA's libraries by name, so the linker gets the simulated ones. It never calls NVRTC.
    simulated = vramtrace("sim", "--", "printenv", "LD_LIBRARY_PATH").stdout.strip()
    (CACHE / "lib").mkdir(parents=True, exist_ok=True)
    (CACHE / "lib/libnvrtc.a").write_text("!<arch>\n")
    env = {
        **os.environ,
        "PATH": f"{HERE / 'toolkit/bin'}:{os.environ['PATH']}",
        "CUDA_COMPUTE_CAP": "80",
        "LIBRARY_PATH": f"{simulated}:{CACHE / 'lib'}",
    }
    subprocess.run(["cargo", "build", "--target-dir", CACHE], cwd=HERE, env=env, check=True)
    return CACHE / "debug"


def train(built, way, folder, *arguments):
    if way == "installed":
        done = vramtrace("sim", "--", built / way, *arguments, env={"VRAMTRACE_OUTPUT": str(folder)})
        return Run(done.stdout, done.stderr, folder)
    return traced(folder, built / way.split()[0], *arguments)


WAYS = ["plain", "installed", "installed and under the shim"]


@pytest.mark.parametrize("way", WAYS)
def test_keeping_the_loss_is_traced_to_the_users_lines(built, tmp_path, way):
    run = train(built, way, tmp_path, "--leak")
    assert len(run.report["processes"]) == 1
    leaks = run.findings(*ALARMS)
    assert {leak["verdict"] for leak in leaks} == {"leak"}
    assert sum(leak["bytes_per_step"] for leak in leaks) == BYTES_PER_STEP
    source = HERE / "src/lib.rs"
    lines = {line_of(source, f"let {name} =") for name in ["images", "labels", "hidden", "logits", "loss"]}
    assert {(site["file"], site["line"]) for leak in leaks for site in leak["sites"]} == {
        (str(source), n) for n in lines
    }
    assert f"lib.rs:{line_of(source, 'let images =')}" in run.stderr


@pytest.mark.parametrize("way", WAYS)
def test_without_it_the_run_is_clean(built, tmp_path, way):
    run = train(built, way, tmp_path)
    assert run.report["processes"][0]["judged"] and run.findings(*ALARMS) == []


def test_guard_mode_raises_nothing(built, tmp_path):
    run = traced(tmp_path, built / "plain", flags=["--guard"])
    assert run.report["processes"][0]["misuse"] == [] and "guard mode could not" not in run.stderr


@pytest.mark.parametrize(
    ("flag", "function"), [("--strip-debug", "candle_training::train"), ("--strip-all", "0x")]
)
def test_a_stripped_binary_gets_a_hint(built, tmp_path, flag, function):
    subprocess.run(["strip", flag, "-o", tmp_path / "stripped", built / "plain"], check=True)
    run = traced(tmp_path / "out", tmp_path / "stripped", "--leak")
    leaks = run.findings(*ALARMS)
    assert sum(leak["bytes_per_step"] for leak in leaks) == BYTES_PER_STEP
    assert all(
        function in site["function"] and site["line"] is None for leak in leaks for site in leak["sites"]
    )
    assert "line-tables-only" in run.stderr
