"""Users' crates: one that runs every Rust example in the docs, and others with a cudarc of their own."""

import fcntl
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support import ALARMS, ROOT, command, environment, traced, vramtrace

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "vramtrace-dev/new-crate"
PAGES = [ROOT / "README.md", ROOT / "docs/rust.md", ROOT / "docs/guard.md"]
LEAKING_TEST = """
#[test]
fn leaks() -> vramtrace::Result<()> {
    let stream = CudaContext::new(0)?.default_stream();
    let scope = vramtrace::scope("leaks");
    std::mem::forget(stream.alloc_zeros::<u8>(4096)?);
    scope.close()
}
"""


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.M | re.S)


def rustdoc_examples():
    for source in [ROOT / "src/lib.rs", *sorted(ROOT.glob("src/allocator/api/**/*.rs"))]:
        comments = "".join(re.findall(r"^ *//[/!] ?(.*\n)", source.read_text(), re.M))
        for block in blocks(comments, "no_run"):
            yield re.sub(r"^# ", "", block, flags=re.M)


def publish(repository):
    """Commits the working tree to a repository of its own."""
    listed = subprocess.check_output(
        ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"], cwd=ROOT
    )
    for name in listed.decode().split("\0"):
        if (ROOT / name).is_file():
            (repository / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, repository / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    for arguments in [["init", "-q"], ["add", "-A"], ["commit", "-qm", "Publish"]]:
        subprocess.run(git + arguments, cwd=repository, env=env, check=True)


def write_crate(crate, url, programs, fragments):
    dependencies = blocks((ROOT / "docs/rust.md").read_text(), "toml")[0].replace("URL", url)
    (crate / "src/bin").mkdir(parents=True)
    (crate / "Cargo.toml").write_text(
        f'[package]\nname = "newcomer"\nedition = "2024"\n{dependencies}\n[workspace]\n'
    )
    # The versions that the repository is tested with, whatever has been published since.
    shutil.copy(ROOT / "Cargo.lock", crate)
    for number, program in enumerate(programs):
        (crate / f"src/bin/program{number}.rs").write_text(program)
    arms = "".join(f'"{number}" => {{\n{fragment}}}\n' for number, fragment in enumerate(fragments))
    (crate / "src/bin/fragments.rs").write_text(
        "#![allow(unused_variables)]\nfn main() -> vramtrace::Result<()> {\n"
        f"match std::env::args().nth(1).unwrap().as_str() {{\n{arms}_ => unreachable!(),\n}}\n}}\n"
    )


def check_cargo_test(crate, tests, env):
    """The documented tests pass with the documented runner, and one that leaks fails by itself."""
    (runner,) = [block for block in blocks((ROOT / "docs/rust.md").read_text(), "toml") if "runner" in block]
    for name, text in [(".cargo/config.toml", runner), ("tests/gpu.rs", tests + LEAKING_TEST)]:
        (crate / name).parent.mkdir()
        (crate / name).write_text(text)
    env = {**environment(env), "PATH": f"{command().parent}:{os.environ['PATH']}"}
    done = subprocess.run(
        ["cargo", "test", "--test", "gpu"], cwd=crate, env=env, capture_output=True, text=True
    )
    assert "test leaks ... FAILED" in done.stdout and "1 passed; 1 failed" in done.stdout, done
    assert 'scope "leaks" did not release 4.00 KiB' in done.stdout


def test_every_example_in_the_docs_builds_and_runs(tmp_path):
    written = list(
        dict.fromkeys(block for page in PAGES if page.exists() for block in blocks(page.read_text(), "rust"))
    )
    (tests,) = [block for block in written if "#[test]" in block]
    written.remove(tests)
    programs = [block for block in written if "fn main" in block]
    opening = "let gpu = vramtrace::Allocator::new(0)?;\n"
    fragments = [f"{opening}{block}Ok(())\n" for block in written if block not in programs] + [
        *rustdoc_examples()
    ]
    assert len(programs) >= 2 and len(fragments) >= 10

    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        repository, crate = CACHE / "repository", CACHE / "crate"
        for folder in [repository, crate]:
            shutil.rmtree(folder, ignore_errors=True)
        publish(repository)
        write_crate(crate, repository.as_uri(), programs, fragments)
        env = {**os.environ, "CARGO_TARGET_DIR": str(CACHE / "target"), "CARGO_INCREMENTAL": "0"}
        env["CARGO_PROFILE_DEV_DEBUG"] = "line-tables-only"
        try:
            subprocess.run(["cargo", "build", "--quiet"], cwd=crate, env=env, check=True)
            for number, program in enumerate(programs):
                done = vramtrace("sim", "--", CACHE / f"target/debug/program{number}", cwd=tmp_path)
                # Each whole program in the docs shows a leak, on its one line that pushes to a vector.
                (line,) = [n for n, text in enumerate(program.splitlines(), 1) if ".push(" in text]
                assert re.search(rf"LEAK.*\n.*program{number}\.rs:{line} ", done.stdout + done.stderr), done
            for number in range(len(fragments)):
                vramtrace("sim", "--", CACHE / "target/debug/fragments", number, cwd=tmp_path)
            check_cargo_test(crate, tests, env)
        finally:
            # Each commit is a new package to cargo: keep only its dependencies.
            subprocess.run(
                ["cargo", "clean", "--quiet", "-p", "vramtrace", "-p", "newcomer"], cwd=crate, env=env
            )


@pytest.mark.parametrize(
    ("feature", "version"), [("cuda-12080", "12.8"), ("cuda-version-from-build-system", "12.4")]
)
def test_the_program_chooses_cudarcs_cuda_version(tmp_path, feature, version):
    nvcc = tmp_path / "nvcc"
    nvcc.write_text("#!/bin/sh\nprintf '\\n\\n\\nCuda compilation tools, release 12.4, V12.4.131\\n'\n")
    nvcc.chmod(0o755)
    documented = blocks((ROOT / "docs/rust.md").read_text(), "toml")[0].replace(
        'git = "URL"', f'path = "{ROOT}"'
    )
    own = f'[dependencies.cudarc]\nversion = "0.19"\ndefault-features = false\nfeatures = ["{feature}"]\n'
    manifest = (
        f'[package]\nname = "user"\nedition = "2024"\n[lib]\npath = "lib.rs"\n{documented}{own}[workspace]'
    )
    (tmp_path / "Cargo.toml").write_text(manifest)
    shutil.copy(ROOT / "Cargo.lock", tmp_path)
    env = environment(
        {"PATH": f"{tmp_path}:{os.environ['PATH']}", "CARGO_TARGET_DIR": str(tmp_path / "target")}
    )
    env.pop("CUDARC_CUDA_VERSION", None)
    check = ["cargo", "check", "--quiet", "--package", "cudarc", "--message-format", "json"]
    messages = map(json.loads, subprocess.check_output(check, cwd=tmp_path, env=env).splitlines())
    chosen = dict(pair for message in messages for pair in message.get("env", []))
    assert f"{chosen['CUDA_MAJOR_VERSION']}.{chosen['CUDA_MINOR_VERSION']}" == version


def test_programs_on_older_cudarc_run_on_the_simulator_and_under_the_shim(tmp_path):
    target = CACHE.with_name("old-cudarc")
    build = ["cargo", "build", "--quiet", "--locked", "--target-dir", target]
    subprocess.run(build, cwd=ROOT / "tests/old-cudarc", check=True)
    for release in ["0.16", "0.17", "0.18"]:
        program = [target / "debug/old-cudarc", release]
        bare = vramtrace("sim", "--", *program)
        assert (
            bare.stdout == "CUDA_ERROR_NOT_SUPPORTED\n"
            and "cuTexObjectDestroy is not simulated" in bare.stderr
        )
        (leak,) = traced(tmp_path / release, *program).findings(*ALARMS)
        assert leak["bytes_per_step"] == 4096 and leak["sites"][0]["file"].endswith("src/main.rs")
