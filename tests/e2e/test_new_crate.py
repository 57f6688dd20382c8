"""A new crate that depends on the library by git URL builds and runs every Rust example in the docs."""

import fcntl
import os
import re
import shutil
import subprocess
from pathlib import Path

from support import ROOT, vramtrace

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "vramtrace-dev/new-crate"
PAGES = [ROOT / "README.md", ROOT / "docs/rust.md", ROOT / "docs/guard.md"]


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.M | re.S)


def rustdoc_examples():
    for source in [ROOT / "src/lib.rs", *sorted(ROOT.glob("src/allocator/api/*.rs"))]:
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


def test_every_example_in_the_docs_builds_and_runs(tmp_path):
    written = list(
        dict.fromkeys(block for page in PAGES if page.exists() for block in blocks(page.read_text(), "rust"))
    )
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
        finally:
            # Each commit is a new package to cargo: keep only its dependencies.
            subprocess.run(
                ["cargo", "clean", "--quiet", "-p", "vramtrace", "-p", "newcomer"], cwd=crate, env=env
            )
