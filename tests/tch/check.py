"""Real tch training on the simulated GPU. Run it with scripts/tch-check."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import ALARMS, line_of, traced

HERE = Path(__file__).resolve().parent
SOURCE = HERE / "src/main.rs"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "vramtrace-dev/tch"
TORCH = next(Path(sys.prefix).glob("lib/python*/site-packages/torch"))
LIBRARIES = {"LD_LIBRARY_PATH": str(TORCH / "lib")}


@pytest.fixture(scope="module")
def program():
    env = {**os.environ, **LIBRARIES, "LIBTORCH": str(TORCH)}
    subprocess.run(["cargo", "build", "--locked", "--target-dir", CACHE], cwd=HERE, env=env, check=True)
    return CACHE / "debug/tch-training"


def test_a_leak_has_the_users_line_and_its_holder(program, tmp_path):
    (leak,) = traced(tmp_path, program, "--leak", env=LIBRARIES).findings(*ALARMS)
    assert (leak["bytes_per_step"], leak["growing"]["count"]) == (64 * 256 * 4, 40)
    (site,) = leak["sites"]
    assert (site["file"], site["line"]) == (str(SOURCE), line_of(SOURCE, "let hidden"))
    bindings = [frame for frame in site["stack"] if frame["function"].startswith("atg_")]
    assert bindings and not any(frame["user"] for frame in bindings)
    assert leak["holder"] == "main(): history[*]"
    assert leak["stored_at"]["line"] == line_of(SOURCE, "history.push")


def test_without_it_the_run_is_clean(program, tmp_path):
    run = traced(tmp_path, program, env=LIBRARIES)
    assert run.report["processes"][0]["judged"] and run.findings(*ALARMS) == []
