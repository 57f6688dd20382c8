"""Runs programs against the clock, and keeps what they print whether they end or not."""

import contextlib
import itertools
import os
import signal
import subprocess
import threading
import time
from dataclasses import dataclass

from outcomes import Failed, Unable


@dataclass
class Finished:
    status: int
    stdout: str
    stderr: str

    @property
    def last_line(self):
        return (self.stderr.strip() or self.stdout.strip()).rsplit("\n", 1)[-1]


class Processes:
    def __init__(self, out):
        # A program's output is here from its first line, so it survives even if we are killed.
        self.running = out / "running"
        self.running.mkdir(parents=True, exist_ok=True)
        self.log = (out / "log.txt").open("w")
        self.numbers, self.lock = itertools.count(), threading.Lock()
        self.live = set()
        self.deadline = float("inf")

    def run(self, command, seconds, env=None, log_stdout=True):
        """A program that outlasts `seconds` has hung. Meeting the deadline first says nothing of it."""
        left = self.deadline - time.monotonic()
        if left <= 0:
            raise Unable("out of time")
        command, number = list(map(str, command)), next(self.numbers)
        paths = [self.running / f"{number}.{name}" for name in ("stdout", "stderr", "command")]
        paths[2].write_text(" ".join(command))
        with paths[0].open("w") as stdout, paths[1].open("w") as stderr:
            process = subprocess.Popen(
                command,
                env={**os.environ, "NO_COLOR": "1", "PYTHONUNBUFFERED": "1", **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        status = self.wait(process, min(seconds, left))
        stdout, stderr, line = (path.read_text(errors="replace") for path in paths)
        ending = "stopped" if status is None else f"exit {status}"
        with self.lock:
            self.log.write(f"$ {line}\n{stdout * log_stdout}{stderr}{ending}\n\n")
            self.log.flush()
        for path in paths:
            path.unlink()
        if status is None:
            raise Failed(f"still running after {seconds:.0f} s") if seconds <= left else Unable("out of time")
        return Finished(status, stdout, stderr)

    def wait(self, process, seconds):
        self.live.add(process)
        try:
            return process.wait(seconds)
        except subprocess.TimeoutExpired:
            return None
        finally:
            stop(process)
            self.live.discard(process)

    def stop_all(self):
        self.deadline = 0
        for process in list(self.live):
            stop(process)


def stop(process):
    """Its children go too, since they would keep the GPU's memory."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    # A process that is stuck in the driver may never die.
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(5)
