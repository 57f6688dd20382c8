"""Folders as they are after some use: several runs, other programs' files, no room left."""

import json
import os
import shlex
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
from cli_support import build_steps, one_line, started
from support import PYTHON, TIMEOUT, command, environment, report_of, traced, vramtrace


@pytest.fixture(scope="module")
def steps(tmp_path_factory):
    return build_steps(tmp_path_factory)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def processes(*flags):
    return report_of("out", *flags)["processes"]


def ranks(*flags):
    return [process["rank"] for process in processes(*flags)]


def run_together(steps, leak, environments):
    """Gives each process a `vramtrace run` of its own, and starts them in order, all before any ends."""
    with ExitStack() as jobs:
        for env in environments:
            job = started("run", "--sim", "-o", "out", "--", steps, 30, leak, "wait", env=env)
            jobs.enter_context(job).stdout.readline()


def tasks(*numbers):
    return [{"SLURM_PROCID": str(number)} for number in numbers]


def test_a_leak_that_was_fixed_passes_the_gate_and_can_still_be_seen(steps):
    traced("out", steps, 30, 1)
    assert "--run" not in vramtrace("report", "out").stdout
    traced("out", steps, 30, 0)
    report = " ".join(vramtrace("report", "out", "--fail-on-leak").stdout.split())
    assert "LEAK" not in report and "out holds 2 runs" in report and "--run all" in report
    assert "out holds 2 runs" in processes()[0]["notes"][-1]
    for arguments in (["report", "out", "-o", "out.pickle"], ["diff", "out", "out"], ["replay", "out"]):
        assert "only the newest was read" in vramtrace(*arguments).stderr

    vramtrace("report", "out", "--fail-on-leak", "--run", "1", status=23)
    vramtrace("report", "out", "--fail-on-leak", "--run", "all", status=23)
    vramtrace("report", *Path("out").iterdir(), "--fail-on-leak", status=23)
    assert "holds 2 runs" in one_line(vramtrace("report", "out", "--run", "3", status=2))


def test_programs_that_one_run_started_in_turn_are_one_run(steps):
    traced("out", steps, 30, 0)
    traced("out", "sh", "-c", '"$0" 30 1; "$0" 30 0', steps)
    assert len(processes()) == 2
    vramtrace("report", "out", "--fail-on-leak", status=23)


def test_tasks_with_a_run_each_are_one_job_whatever_the_size_of_the_last(steps):
    run_together(steps, 1, tasks(0, 1))
    run_together(steps, 1, tasks(3, 2, 1, 0))
    run_together(steps, 0, tasks(1, 0))
    assert [ranks("--run", number) for number in (1, 2, 3)] == [[0, 1], [0, 1, 2, 3], [0, 1]]
    vramtrace("report", "out", "--fail-on-leak")


def test_tasks_that_never_overlap_are_one_job_until_a_rank_comes_again(steps):
    for env in tasks(0, 1, 2, 1, 0):
        traced("out", steps, 30, 0, env=env)
    assert (ranks("--run", 1), ranks()) == ([0, 1, 2], [0, 1])


def test_tasks_with_no_rank_are_one_job_if_they_overlap(steps):
    traced("out", steps, 30, 1)
    run_together(steps, 0, [{}, {}])
    assert len(processes()) == 2


def test_without_run_a_process_is_one_run_across_exec():
    allocates = "import os, sys, time; kept = bytearray(1 << 24); time.sleep(0.01)"
    execs = f"{allocates}; os.execv(sys.executable, [sys.executable, '-c', {allocates!r}])"
    script = vramtrace("env", "--host", "-o", "out").stdout + 'exec "$@"'
    for _ in range(2):
        subprocess.run(["sh", "-c", script, "sh", PYTHON, "-c", execs], env=environment(), check=True)
    assert [len(processes("--run", run)) for run in (1, 2, "all")] == [2, 2, 4]


def test_a_damaged_capture_stops_the_gate_unless_it_is_of_an_older_run(steps):
    traced("out", "sh", "-c", '"$0" 30 0; "$0" 30 0', steps)
    next(Path("out").iterdir()).write_text("spoilt")
    traced("out", steps, 30, 0)
    vramtrace("report", "out", "--fail-on-leak")
    vramtrace("report", "out", "--fail-on-leak", "--run", "1", status=2)
    Path("out/renamed.vramtrace").write_text("spoilt")
    vramtrace("report", "out", "--fail-on-leak", status=2)


def test_the_side_files_of_macos_are_not_captures(steps):
    (capture,) = traced("out", steps, 30, 0).folder.iterdir()
    clean = report_of("out")
    side_file = capture.with_name(f"._{capture.name}")
    side_file.write_bytes(b"\x00\x05\x16\x07\x00\x02\x00\x00Mac OS X        " + bytes(4072))
    for paths in (["out"], [side_file, capture]):
        done = vramtrace("report", *paths, "--fail-on-leak", "--format", "json")
        assert (json.loads(done.stdout), done.stderr) == (clean, "")


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        (
            "mount -t tmpfs -o size=4k tmpfs out; head -c 4096 /dev/zero > out/filler",
            "no space left on device",
        ),
        ("ulimit -f 0", "file too large"),
    ],
)
def test_a_capture_that_cannot_be_written_is_not_called_nothing_intercepted(steps, setting, cause):
    # This unpacks the libraries, while there is room.
    traced("before", steps, 30, 0)
    os.mkdir("out")
    run = shlex.join(map(str, [command(), "run", "--sim", "--fail-on-leak", "-o", "out", "--", steps, 30, 1]))
    unshare = ["unshare", "--mount", *([] if os.geteuid() == 0 else ["--map-root-user"])]
    script = [*unshare, "sh", "-ec", f"{setting}; {run}"]
    done = subprocess.run(script, env=environment(), capture_output=True, text=True, timeout=TIMEOUT)
    assert done.returncode == 2 and "intercepted" not in done.stderr
    assert f"nothing was recorded: cannot write captures to {Path.cwd()}/out: {cause}" in done.stderr
