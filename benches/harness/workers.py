"""The contenders, each in a process of its own, and how they take turns.

A worker reads a number from each line: 0 performs its plan's set-up, and N performs the loop N times. When it
starts and after each, it writes the nanoseconds taken, the driver's memory calls so far, its peak of reserved
bytes and its resident pages.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from .build import BUILT, RELEASE, SOURCES
from .plans import Plan

VRAMTRACE = RELEASE / "vramtrace"
OUT_OF_MEMORY_STATUS = 3
WARM_UP_SECONDS = 0.3
BARE = ("sim",)
TRACED = ("run", "--sim")
SERVED = ("run", "--sim", "--serve")


@dataclass(frozen=True)
class Contender:
    name: str
    way: Sequence[str]
    command: Sequence[str | Path]
    variables: Mapping[str, str] = field(default_factory=dict)

    def but(self, name: str | None = None, **variables: str) -> "Contender":
        return replace(self, name=name or self.name, variables={**self.variables, **variables})

    def arguments(self, *more: str | Path) -> list[str | Path]:
        return [VRAMTRACE, *self.way, "--", *self.command, *more]

    def environment(self, output: Path) -> dict[str, str]:
        own = {
            name: value for name, value in os.environ.items() if not name.startswith(("VRAMTRACE", "PYTORCH"))
        }
        usual = {"VRAMTRACE_SIM_CHECKS": "off", "VRAMTRACE_SIM_MEMORY": "80GiB", "OMP_WAIT_POLICY": "PASSIVE"}
        usual["VRAMTRACE_SIM_VALUES"] = "off"
        return {**own, **usual, "VRAMTRACE_OUTPUT": str(output), **self.variables}


def python(script: str, *arguments: str | Path) -> list[str | Path]:
    return [sys.executable, SOURCES / script, *arguments]


RMM = Contender("RMM", BARE, [BUILT / "rmm"])
CUB = Contender("CUB", BARE, [BUILT / "cub"])
TORCH = Contender("PyTorch", BARE, [BUILT / "torch"])
EXPANDABLE = TORCH.but("PyTorch, expandable", PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True")
SHIM = Contender("shim, recording", TRACED, [BUILT / "driver"])
SHIM_OFF = SHIM.but("shim, not recording", VRAMTRACE_RECORD="off")
LINKED = Contender("linked, recording", BARE, [RELEASE / "bench-linked", "driver"])
LINKED_OFF = LINKED.but("linked, not recording", VRAMTRACE_RECORD="off")
BUFFER = Contender("Buffer<T>, recording", BARE, [RELEASE / "bench-linked", "buffer"])


class Reading(NamedTuple):
    nanoseconds: int
    driver_calls: int
    peak_reserved: int
    resident: int


class OutOfMemoryError(Exception):
    pass


class Worker:
    def __init__(self, contender: Contender, arguments: Sequence[str | Path], output: Path) -> None:
        self.name, self.output, self.log = contender.name, output, output / "stderr"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                contender.arguments(*arguments),
                env=contender.environment(output),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        self.first = self.read()

    def read(self) -> Reading:
        assert self.process.stdout
        if line := self.process.stdout.readline():
            nanoseconds, calls, reserved, pages = map(int, line.split())
            return Reading(nanoseconds, calls, reserved, pages * os.sysconf("SC_PAGE_SIZE"))
        if self.process.wait() == OUT_OF_MEMORY_STATUS:
            raise OutOfMemoryError(self.name)
        raise RuntimeError(
            f"{self.name} ended with status {self.process.returncode}:\n{self.log.read_text()}"
        )

    def run(self, passes: int) -> Reading:
        print(passes, file=self.process.stdin, flush=True)
        return self.read()

    def set_up(self) -> Reading:
        return self.run(0)

    def stop(self) -> None:
        if self.process.returncode is None:
            self.process.communicate()


@contextmanager
def scratch() -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(dir=BUILT))
    try:
        yield folder
    finally:
        shutil.rmtree(folder)


@contextmanager
def started(contender: Contender, plan: Plan | None = None, threads: int = 1) -> Iterator[Worker]:
    with scratch() as output:
        worker = Worker(contender, [plan.path, str(threads)] if plan else [], output)
        try:
            yield worker
        finally:
            worker.stop()


@dataclass
class Timing:
    rounds: list[float]
    """Nanoseconds for one allocation and its free, in each round."""
    driver_calls: int
    """While it was timed."""

    @property
    def time(self) -> float:
        return statistics.median(self.rounds)

    def over(self, other: "Timing") -> float:
        """How many times as long this takes, comparing round with round."""
        return statistics.median(a / b for a, b in zip(self.rounds, other.rounds, strict=True))


class Entrant(NamedTuple):
    contender: Contender
    plan: Plan
    threads: int = 1


def race(entrants: Sequence[Entrant], rounds: int = 15, turn_seconds: float = 0.02) -> list[Timing]:
    """Warms each entrant up, then gives them turns of about equal length, in rotating order."""
    with ExitStack() as stack:
        workers = [stack.enter_context(started(*entrant)) for entrant in entrants]
        passes, calls = [], []
        for worker in workers:
            worker.set_up()
            deadline = time.monotonic() + WARM_UP_SECONDS
            worker.run(1)
            reading = worker.run(1)
            while time.monotonic() < deadline:
                reading = worker.run(1)
            passes.append(max(1, round(turn_seconds * 1e9 / reading.nanoseconds)))
            calls.append(reading.driver_calls)
        timings = [Timing([], 0) for _ in workers]
        for turn in range(rounds * len(workers)):
            index = (turn + turn // len(workers)) % len(workers)
            reading, (_, plan, threads) = workers[index].run(passes[index]), entrants[index]
            timings[index].rounds.append(reading.nanoseconds / (passes[index] * plan.pairs * threads))
            timings[index].driver_calls = reading.driver_calls - calls[index]
        return timings
