"""`vramtrace top`, in tmux."""

import shlex
import shutil
import subprocess
from contextlib import contextmanager

import pytest
from cli_support import LEAK_LINE, build_steps, eventually, one_line, proceed, started
from support import PYTHON, command, environment, vramtrace


@pytest.fixture(scope="module")
def steps(tmp_path_factory):
    return build_steps(tmp_path_factory)


class Terminal:
    def __init__(self, folder):
        self.folder = folder

    def tmux(self, *arguments):
        # A relative name, as a socket's path may not be long.
        tmux = ["tmux", "-u", "-f", "/dev/null", "-S", "socket", *arguments]
        env = environment({"SHELL": "/bin/sh", "TMUX": ""})
        return subprocess.run(tmux, cwd=self.folder, env=env, stdout=subprocess.PIPE, check=True).stdout

    def shows(self, *words):
        def screen():
            return self.tmux("capture-pane", "-p").decode(errors="replace")

        return eventually(screen, lambda shown: all(word in shown for word in words))

    def press(self, key):
        self.tmux("send-keys", key)


@contextmanager
def top(folder, *arguments):
    line = shlex.join(map(str, [command(), "top", "-n", "0.1", *arguments]))
    terminal = Terminal(folder)
    terminal.tmux("new-session", "-d", "-x", "120", "-y", "24", f'{line}; echo "status $?"; stty -a; cat')
    try:
        yield terminal
    finally:
        terminal.tmux("kill-server")


def test_top_follows_a_job_to_its_end(steps, tmp_path):
    program = shutil.copy(steps, tmp_path / "job\x1b[2J")
    with started("run", "--sim", "-o", tmp_path / "out", "--", program, 30, 1, "wait") as job:
        pid = int(job.stdout.readline())
        assert "needs a terminal" in one_line(vramtrace("top", pid, status=2))
        with top(tmp_path, job.pid) as terminal:
            first = [r"job\u{1b}[2J", f"pid {pid}", "running", "30 steps", "simulated GPU", "+1.00 MiB"]
            terminal.shows(*first, "LEAK", f"steps.c:{LEAK_LINE}", "// the leak")
            proceed(job)
            terminal.shows("cuda:0 now: 76.0 MiB live", "60.0 MiB")
            terminal.press("m")
            terminal.shows("cuda:0 after step", "LEAK")
            terminal.press("m")
            terminal.shows("cuda:0 now")
            terminal.press("Down")
            terminal.shows("// the weights")
            terminal.press("s")
            terminal.shows("order: size")
            job.communicate()
            terminal.shows("ended", "LEAK")
            terminal.press("q")
            terminal.shows("status 0", " icanon", " echo ")


def test_top_turns_between_the_captures_in_a_folder(steps, tmp_path):
    run = ["run", "--sim", "-o", tmp_path / "out", "--", steps, 30]
    with started(*run, 1, "wait") as one, started(*run, 2, "wait") as other:
        pids = {f"pid {int(job.stdout.readline())}," for job in (one, other)}
        with top(tmp_path, tmp_path / "out") as terminal:
            first = terminal.shows("1 of 2", "q quit")
            terminal.press("Tab")
            (second,) = [pid for pid in pids if pid not in first]
            terminal.shows("2 of 2", second)
            terminal.press("C-c")
            terminal.shows("status 0")


def test_top_finds_a_job_by_itself(steps, tmp_path):
    with started("run", "--sim", "-o", tmp_path / "out", "--", steps, 30, 1, "wait") as job:
        job.stdout.readline()
        # Other tests' jobs may be running too, so which one comes first is not known.
        eventually(lambda: vramtrace("top", status=2).stderr, lambda said: "needs a terminal" in said)


def test_top_and_a_report_lead_with_what_holds_memory_now(tmp_path):
    program = """if True:
        import torch
        model = torch.nn.Linear(1024, 1024, bias=False).cuda()
        for step in range(8):
            model(torch.empty(1024, 1024, device="cuda"))
        keeper = [*model.parameters()]
        print(flush=True)
        input()
        del model
        print(flush=True)
        input()
    """
    with started("run", "--sim", "-o", tmp_path / "out", "--", PYTHON, "-c", program) as job:
        job.stdout.readline()
        assert "model.parameters()" in vramtrace("report", tmp_path / "out").stdout
        proceed(job)
        # Nothing has been freed, so only asking again can tell.
        with top(tmp_path, tmp_path / "out") as terminal:
            screen = terminal.shows("cuda:0 now", "4.00 MiB of a deleted Linear are still kept by keeper")
            assert "model" not in screen
        first, second = vramtrace("report", tmp_path / "out").stdout.splitlines()[2:4]
        assert first.startswith("NOW ") and "still kept by keeper" in second
        proceed(job)
