"""What the tests of the command share."""

import subprocess
import time
from contextlib import contextmanager

from support import PROGRAMS, TIMEOUT, command, compile_c, environment, line_of

MIB = 1 << 20
STEPS = PROGRAMS / "cli/steps.c"
LEAK_LINE = line_of(STEPS, "// the leak")


def build_steps(tmp_path_factory):
    return compile_c(tmp_path_factory.mktemp("steps") / "steps", STEPS)


@contextmanager
def started(*arguments, env=None, **options):
    """The command, running. Closing its input ends the program, and it has ended when the block does."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(
        [command(), *map(str, arguments)], env=environment(env), text=True, **pipes, **options
    ) as job:
        try:
            yield job
            if job.returncode is None:
                job.communicate(timeout=TIMEOUT)
        finally:
            job.kill()


def proceed(job):
    """Gives the program a line, and returns its answer."""
    job.stdin.write("\n")
    job.stdin.flush()
    return job.stdout.readline()


def eventually(look, wanted):
    """Polls `look` until what it gives is `wanted`."""
    deadline = time.monotonic() + 120
    while not wanted(seen := look()):
        assert time.monotonic() < deadline, seen
        time.sleep(0.05)
    return seen


def one_line(done):
    """The one thing that the command said, but for progress on a machine that has stalled."""
    (line,) = [line for line in done.stderr.splitlines() if not line.startswith("vramtrace: reading capture")]
    assert line.startswith("vramtrace: ") and not done.stdout
    return line
