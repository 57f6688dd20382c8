"""The manual's commands and Python snippets run, and what it names exists. Rust is in test_new_crate.py."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support import PROGRAMS, PYTHON, ROOT, TIMEOUT, command, environment, traced, vramtrace

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TRAIN = PROGRAMS / "manual/train.py"
PACKAGE = {"PYTHONPATH": str(ROOT / "python")}
COMMAND_LINE = re.compile(r'^    (?:\$ )?((?:srun |\(eval "\$\()?vramtrace [a-z]+ .*)$', re.M)
PLACEHOLDER = re.compile(r"\b(PROGRAM|CAPTURE|BEFORE)\b")


def commands(usage):
    found = [(page.name, line) for page in PAGES for line in COMMAND_LINE.findall(page.read_text())]
    return [(page, line) for page, line in found if bool(PLACEHOLDER.search(line)) == usage]


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """A folder with the files and programs that the commands speak of."""
    desk = tmp_path_factory.mktemp("desk")
    traced(desk / "vramtrace-out", PYTHON, TRAIN, env=PACKAGE)
    for copy in ("main-out", "branch-out", "shared/job-7"):
        shutil.copytree(desk / "vramtrace-out", desk / copy)
    vramtrace("report", desk / "vramtrace-out", "-o", desk / "snapshot.pickle")
    (desk / "bin").mkdir()
    (desk / "bin/vramtrace").symlink_to(command())
    program = f'exec "{PYTHON}" "{TRAIN}"'
    stand_ins = dict.fromkeys(["program", "contract", "bin/python", "bin/torchrun", "bin/pytest"], program)
    for name, body in {**stand_ins, "bin/srun": 'exec "$@"'}.items():
        (desk / name).write_text(f"#!/bin/sh\n{body}\n")
        (desk / name).chmod(0o755)
    return desk


@pytest.mark.parametrize(("page", "line"), commands(usage=False))
def test_a_command_runs(desk, tmp_path, page, line):
    folder = shutil.copytree(desk, tmp_path / "desk", symlinks=True)
    env = environment({**PACKAGE, "VRAMTRACE_SIM": "on"})
    env["PATH"] = f"{folder / 'bin'}:{env['PATH']}"
    inside_folder = re.sub(r" /(?=\w)", " ./", line)
    done = subprocess.run(
        ["bash", "-ec", inside_folder], cwd=folder, env=env, capture_output=True, text=True, timeout=TIMEOUT
    )
    assert done.returncode == (23 if "--fail-on-leak" in line else 0), done.stderr
    if re.search(r"vramtrace (run|report|env) ", line):
        assert "LEAK" in done.stdout + done.stderr


@pytest.mark.parametrize(("page", "line"), commands(usage=True))
def test_a_usage_line_has_only_real_options(page, line):
    described = vramtrace(line.split()[1], "--help").stdout
    assert all(
        re.search(rf"{option}\b", described) for option in re.findall(r"(?<![\w-])--?[a-z][a-z-]*", line)
    )


def test_the_python_snippet_runs(tmp_path):
    (snippet,) = re.findall(r"^```python\n(.*?)^```$", (ROOT / "docs/python.md").read_text(), re.M | re.S)
    setting = (
        "import torch\nloader, kept = range(20), []\ndef train(batch): kept.append(torch.ones(999).cuda())\n"
    )
    (tmp_path / "snippet.py").write_text(setting + snippet)
    assert "kept[*]" in traced(tmp_path / "out", PYTHON, tmp_path / "snippet.py", env=PACKAGE).stdout


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", page.read_text(), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_named_files_exist(page):
    text = page.read_text()
    for path, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)(?:#([\w-]+))?\)", text):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"
    for path in re.findall(r"(?<![\w/.-])((?:scripts|src|crates|tests/e2e)/[\w/.-]*\w)", text):
        assert (ROOT / path).exists(), path
    assert page == PAGES[0] or f"docs/{page.name}" in PAGES[0].read_text(), "the README does not list it"


def test_every_variable_in_the_manual_is_read_somewhere():
    sources = [
        path
        for folder in ("src", "crates", "python", "tests/e2e")
        for path in Path(ROOT, folder).rglob("*.[rp][sy]")
    ]
    code = "".join(path.read_text() for path in sources)
    named = {name for page in PAGES for name in re.findall(r"\bVRAMTRACE_[A-Z_]*[A-Z]\b", page.read_text())}
    assert len(named) > 10
    # The simulator adds the prefix itself.
    spellings = {name: (name, f'"{name.removeprefix("VRAMTRACE_SIM_")}"') for name in named}
    assert not {name for name in named if not any(spelling in code for spelling in spellings[name])}
