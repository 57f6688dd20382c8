"""`run`, `report`, `sim`, `env`, `diff` and `doctor`, as a user meets them."""

import contextlib
import json
import os
import pty
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from cli_support import LEAK_LINE, MIB, PROGRAMS, build_steps, eventually, one_line, proceed, started
from support import PYTHON, TIMEOUT, command, compile_c, environment, report_of, traced, vramtrace

LEAKS = f"steps.c:{LEAK_LINE}"


@pytest.fixture(scope="module")
def steps(tmp_path_factory):
    return build_steps(tmp_path_factory)


@pytest.fixture(scope="module")
def leaky(steps, tmp_path_factory):
    return traced(tmp_path_factory.mktemp("leaky"), steps, 30, 1)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_program_keeps_its_streams_arguments_and_status(steps):
    script = 'cat; echo "$1"; echo oops >&2; "$0" 30 1 >/dev/null; exit 7'
    done = vramtrace("run", "--sim", "sh", "-c", script, steps, "--help me", input="in\n", status=7)
    assert done.stdout == "in\n--help me\n"
    assert done.stderr.startswith("oops\n") and done.stderr.count("LEAK") == 1
    assert LEAKS in vramtrace("report").stdout


@pytest.mark.parametrize("flags", [[], ["-g0"]])
def test_a_loop_with_one_allocation_is_placed_in_the_program(tmp_path, flags):
    compile_c(tmp_path / "one_call", PROGRAMS / "cli/one_call.c", flags=flags)
    (process,) = traced(tmp_path / "out", tmp_path / "one_call").report["processes"]
    assert (process["steps"]["function"], process["steps"]["count"]) == ("main", 20)


def test_captures_and_reports_are_for_their_owner_only(steps):
    vramtrace("run", "--sim", "--", steps, 30, 1, umask=0)
    vramtrace("report", "-o", "report.json", umask=0)
    (capture,) = Path("vramtrace-out").iterdir()
    assert [path.stat().st_mode & 0o077 for path in (capture, capture.parent, Path("report.json"))] == [0] * 3
    assert json.loads(Path("report.json").read_text())["simulated"] is True


@pytest.mark.parametrize("name", ["TERM", "INT", "HUP", "USR1"])
def test_a_signal_is_passed_on(name):
    number = signal.Signals[f"SIG{name}"]
    program = (
        f"import signal; signal.pthread_sigmask(signal.SIG_BLOCK, [{number:d}]); print(flush=True);"
        f"raise SystemExit(signal.sigwait([{number:d}]))"
    )
    with started("run", "--", PYTHON, "-c", program) as job:
        job.stdout.readline()
        job.send_signal(number)
        assert job.wait(TIMEOUT) == number


def test_a_killed_program_is_still_reported_on(steps):
    with started("run", "--sim", "--", steps, 30, 1, "wait") as job:
        os.kill(int(job.stdout.readline()), signal.SIGKILL)
        report = job.communicate(timeout=TIMEOUT)[1]
    assert job.returncode == 128 + signal.SIGKILL and LEAKS in report


def test_killing_the_command_kills_the_program():
    with started("run", "--", "sh", "-c", "echo; read line; echo survived") as job:
        job.stdout.readline()
        job.kill()
        assert job.stdout.read() == ""


def test_ctrl_c_reports_and_then_ends_as_an_interrupt(steps):
    def own_the_terminal():
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.setsid()
        os.open(os.ttyname(terminal), os.O_RDWR)

    keyboard, terminal = pty.openpty()
    with started("run", "--sim", "--", steps, 30, 1, "wait", preexec_fn=own_the_terminal) as job:
        job.stdout.readline()
        os.write(keyboard, b"\x03")
        report = job.stderr.read()
    os.close(keyboard)
    os.close(terminal)
    assert job.returncode == -signal.SIGINT and LEAKS in report


def test_a_run_reports_only_its_own_captures(steps, leaky, tmp_path):
    shutil.copytree(leaky.folder, "out")
    with started("run", "--sim", "--fail-on-leak", "-o", "out", "--", steps, 30, 0, "wait") as job:
        job.stdout.readline()
        traced("out", steps, 30, 2)
        report = job.communicate(timeout=TIMEOUT)[1]
    assert job.returncode == 0 and "LEAK" not in report
    assert len(list(Path("out").iterdir())) == 3


@pytest.mark.parametrize(
    ("flags", "env", "status"),
    [
        (["--fail-on-leak"], {}, 23),
        ([], {"VRAMTRACE_FAIL_ON_LEAK": "yes"}, 23),
        (["--fail-on-leak", "--leak-threshold", "1 gb"], {}, 0),
        (["--fail-on-leak", "--leak-threshold", "2M"], {"VRAMTRACE_LEAK_THRESHOLD": "1G"}, 23),
        (["--fail-on-leak", "--suppressions", "known.txt"], {}, 0),
        ([], {}, 0),
    ],
)
def test_the_gate(steps, leaky, flags, env, status):
    Path("known.txt").write_bytes(f"\ufeff\r\n# known\rsite:{LEAKS}\r\n\r\nholder:gone\r\n".encode())
    run = traced("out", steps, 30, 1, flags=flags, env=env, status=status)
    assert ("holder:gone" in run.stderr) == ("known.txt" in flags)
    vramtrace("report", leaky.folder, *flags, env=env, status=status)


def test_a_failing_program_keeps_its_status_under_the_gate(steps):
    traced("out", "sh", "-c", '"$0" 30 1; exit 3', steps, flags=["--fail-on-leak"], status=3)


def test_a_gate_that_cannot_see_does_not_pass(steps):
    assert "cannot pass" in traced("none", "true", flags=["--fail-on-leak"], status=2).stderr
    spoil = '"$0" 30 0; for file in out/*; do echo spoilt > "$file"; done; "$0" 30 0'
    run = traced("out", "sh", "-c", spoil, steps, flags=["--fail-on-leak"], status=2)
    assert "a capture could not be read" in run.stderr
    assert "left out" in vramtrace("report", "out").stderr
    vramtrace("report", "out", "--fail-on-leak", status=2)
    (capture,) = traced("clean", steps, 30, 0, flags=["--fail-on-leak"]).folder.iterdir()
    capture.write_bytes(capture.read_bytes()[:-40])
    assert "truncated" in vramtrace("report", capture, "--fail-on-leak", status=2).stderr


def test_nothing_intercepted_never_reads_as_no_leak():
    source = "int main(void) { return 0; }"
    subprocess.run(["cc", "-static", "-xc", "-", "-o", "static"], input=source, text=True, check=True)
    assert "./static is statically linked" in one_line(vramtrace("run", "--", "./static"))
    assert "nothing was intercepted" in one_line(vramtrace("run", "--sim", "--", "true"))
    assert os.listdir() == ["static"]
    assert "nothing was recorded" in one_line(vramtrace("report", ".", status=2))


@pytest.mark.parametrize(
    ("arguments", "env", "status", "words"),
    [
        (["run", "--", "no-such\x1b[2Jprogram"], {}, 127, r"no-such\u{1b}[2Jprogram: not found"),
        (["sim", "--", "./missing"], {}, 127, "./missing: not found"),
        (["run", "--", "notes.txt"], {}, 127, "write ./notes.txt"),
        (["run", "--", "./notes.txt"], {}, 126, "permission denied"),
        (["run", "-o", "notes.txt", "--", "echo"], {}, 2, "notes.txt: not a folder"),
        (["run", "-o", "notes.txt/out", "--", "echo"], {}, 2, "cannot write captures to"),
        (["run", "--", "echo"], {"VRAMTRACE_RECORD": "maybe"}, 2, 'VRAMTRACE_RECORD="maybe"'),
        (["sim", "--", "echo"], {"VRAMTRACE_SIM_MEMORY": "lots"}, 2, 'VRAMTRACE_SIM_MEMORY="lots"'),
        (["run", "--leak-threshold", "2 parsecs", "--", "echo"], {}, 2, "expected a size"),
        (["run", "--suppressions", "notes.txt", "--", "echo"], {}, 2, "line 1"),
        (["run", "--fail-on-leak", "--", "echo"], {"VRAMTRACE_RECORD": "off"}, 2, "nothing to judge"),
        (["report", "notes.txt"], {}, 2, "not a vramtrace capture"),
        (["report", "missing"], {}, 2, "missing: no such file"),
        (["report", "notes.txt", "-o", "./notes.txt"], {}, 2, "is being read"),
        (["diff", "notes.txt", "notes.txt"], {}, 2, "not a vramtrace capture"),
        (["top", "4294967295"], {}, 2, "is not being traced"),
    ],
)
def test_bad_input_gets_one_line(arguments, env, status, words):
    Path("notes.txt").write_text("These are some notes, and they are longer than any header.\n")
    assert words in one_line(vramtrace(*arguments, env=env, status=status))
    assert os.listdir() == ["notes.txt"]


def test_a_truncated_capture_gives_what_it_holds_and_says_so(leaky):
    (capture,) = leaky.folder.iterdir()
    Path("cut").write_bytes(capture.read_bytes()[:-40])
    report = vramtrace("report", "cut").stdout
    assert LEAKS in report and "truncated" in report
    assert "truncated" in vramtrace("report", "cut", "-o", "cut.pickle").stderr
    assert "truncated" in vramtrace("report", "cut.pickle").stdout


@pytest.mark.parametrize("home", ["a b", "a:b", "$LIB", "file/home"])
def test_an_awkward_or_unwritable_home_works(steps, tmp_path, home):
    Path("file").touch()
    env = {"HOME": str(tmp_path / home), "XDG_CACHE_HOME": "", "TMPDIR": str(tmp_path)}
    assert LEAKS in traced("out: 'a b'", steps, 30, 1, env=env).stderr


def test_first_runs_may_race_to_unpack(steps, tmp_path):
    env = environment({"XDG_CACHE_HOME": str(tmp_path / "cache")})
    run = [command(), "run", "--sim", "--fail-on-leak", "--", steps, "30", "1"]
    jobs = [subprocess.Popen(run, env=env, stderr=subprocess.DEVNULL) for _ in range(6)]
    assert [job.wait(TIMEOUT) for job in jobs] == [23] * 6
    assert Path("cache/vramtrace").stat().st_mode & 0o077 == 0


def test_the_users_own_settings_are_kept():
    env = {"LD_PRELOAD": "libm.so.6", "LD_LIBRARY_PATH": "/own", "PYTORCH_ALLOC_CONF": "backend:native,a:1"}
    names = ["LD_PRELOAD", "LD_LIBRARY_PATH", "PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"]
    preload, path, *settings = traced("out", "printenv", *names, flags=["--serve"], env=env).stdout.split()
    assert preload.split(":")[1] == "libm.so.6" and path.endswith(":/own")
    assert settings == ["a:1,backend:cudaMallocAsync"] * 2


def test_sim_alone_records_nothing(steps):
    done = vramtrace("sim", "--", steps, 30, 1)
    assert done.stderr == "" and os.listdir() == []


def test_env_traces_a_program_without_run(steps):
    folder = "it's a \\ $(touch made) folder"
    script = vramtrace("env", "--sim", "--fail-on-leak", "-o", folder).stdout
    done = subprocess.run(
        ["sh", "-c", f'{script}"$0" 30 1', steps], env=environment(), capture_output=True, text=True
    )
    assert done.returncode == 23 and LEAKS in done.stderr
    assert os.listdir() == [folder] and len(report_of(folder)["processes"]) == 1


def test_diff_names_what_grew(steps, leaky):
    traced("more", steps, 30, 3)
    diff = json.loads(vramtrace("diff", leaky.folder, "more", "--format", "json").stdout)
    (change,) = diff["changes"]
    assert change["site"]["line"] == LEAK_LINE
    assert change["bytes_after"] == 3 * change["bytes_before"] >= 3 * 28 * MIB
    assert LEAKS in vramtrace("diff", leaky.folder, "more").stdout
    assert "warm" in one_line(vramtrace("diff", "more", "--marks", "warm", "done", status=2))


def test_report_asks_a_running_job_for_its_holders():
    with started("run", "--sim", "--", PYTHON, PROGRAMS / "cli/moves_its_leak.py") as job:
        assert job.stdout.readline() == "looped\n"
        assert proceed(job) == "moved\n"
        # A machine that is busy enough can keep the job from answering one request in time.
        eventually(lambda: vramtrace("report").stdout, lambda report: "held by    afterwards" in report)
        (process,) = report_of("vramtrace-out")["processes"]
        assert process["ending"] == "running"


def test_many_captures_make_one_report(leaky):
    (capture,) = leaky.folder.iterdir()
    for index in range(1024):
        shutil.copy(capture, f"{index}.vramtrace")
    report = report_of(".")
    assert len(report["processes"]) == 1024 and len(report["groups"]) == 1


def test_colour_is_only_for_a_terminal_that_wants_it(leaky):
    def on_a_terminal(no_color):
        screen, terminal = pty.openpty()
        env = environment({"NO_COLOR": no_color, "TERM": "xterm"})
        shown = b""
        with subprocess.Popen([command(), "report", leaky.folder], stdout=terminal, env=env):
            os.close(terminal)
            # Linux ends a terminal's output with an error.
            with contextlib.suppress(OSError):
                while part := os.read(screen, 4096):
                    shown += part
        os.close(screen)
        assert b"LEAK" in shown
        return shown

    assert b"\x1b[" in on_a_terminal("") and b"\x1b[" not in on_a_terminal("1")
    assert "\x1b[" not in vramtrace("report", leaky.folder, env={"NO_COLOR": ""}).stdout


@pytest.mark.parametrize("arguments", [["report", "out"], ["env"], ["completions", "bash"], ["--help"]])
def test_a_closed_pipe_is_no_error(leaky, arguments):
    shutil.copytree(leaky.folder, "out")
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([command(), *arguments], stdout=writer, stderr=subprocess.PIPE, env=environment())
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


def test_completions_complete():
    words = (
        'COMP_WORDS=(vramtrace run --fail); COMP_CWORD=2; _vramtrace vramtrace --fail run; echo "$COMPREPLY"'
    )
    script = vramtrace("completions", "bash").stdout + words
    done = subprocess.run(["bash"], input=script, capture_output=True, text=True)
    assert done.stdout == "--fail-on-leak\n"


def test_doctor_says_what_works_and_why_not():
    lines = vramtrace("doctor", "--python", PYTHON).stdout.splitlines()
    for subject in ["libraries", "run --sim", "run --host", "Python", "PyTorch"]:
        assert any(line.startswith(f"ok    {subject}") for line in lines), lines
    sick = vramtrace("doctor", "--python", "./missing", env={"VRAMTRACE_HOST": "2"}, status=1).stdout
    assert 'FAIL  variables      VRAMTRACE_HOST="2"' in sick and "./missing: not found" in sick
