"""The checks in the order in which they run, and how one is run."""

import os
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass

import native_checks as native
import python_checks as python
from outcomes import Failed, Unable

AT_ONCE = min(8, max(1, len(os.sched_getaffinity(0)) // 2))


@dataclass(frozen=True)
class Check:
    cases: Callable
    # Its time, as a multiple of one native program's.
    limits: int
    # Not if they fill the device's memory, read how much is free, or are timed.
    side_by_side: bool = True


# First come those whose failure would mean that vramtrace is unusable. The leak cases take what time is left.
ALL = {
    check.cases.__name__: check
    for check in [
        Check(native.example, 3),
        Check(python.training, 8, side_by_side=False),
        Check(python.lag, 7),
        Check(python.graphs, 7),
        Check(native.contract, 10, side_by_side=False),
        Check(native.runtime, 7),
        Check(native.guard, 7),
        Check(native.library, 3),
        Check(python.nccl, 7),
        Check(python.expandable, 7),
        Check(python.threads, 8),
        Check(native.probes, 3),
        Check(python.peaks, 8),
        Check(python.compiled, 8),
        Check(python.jax, 7),
        Check(python.cupy, 7),
        Check(native.benchmarks, 7, side_by_side=False),
        Check(python.cases, 60),
    ]
}


def outcome_of(run):
    """A word and some lines. One case's surprise must not cost the others their time on the GPU."""
    try:
        return "pass", run() or []
    except Unable as error:
        return "unable", [str(error)]
    except Exception as error:
        return "FAIL", [str(error) if isinstance(error, Failed) else repr(error)]


def verdict_of(words):
    if words["FAIL"]:
        return "FAIL"
    if not words["pass"]:
        return "unable"
    return "partial" if words["unable"] else "pass"


def perform(name, machine, deadline, say):
    """Says each case's outcome as it comes, then gives the check's."""
    check, began, words = ALL[name], time.monotonic(), Counter()
    machine.processes.deadline = min(deadline, began + check.limits * machine.limit)

    def tell(case, word, lines):
        words[word] += 1
        say("\n        ".join([f"    {word} {case}", *lines]))

    say(f"\n{name}: {check.cases.__doc__}")
    cases = []
    word, lines = outcome_of(lambda: cases.extend(check.cases(machine)))
    if word != "pass":
        tell("setting up", word, lines)
    with ThreadPoolExecutor(AT_ONCE if check.side_by_side else 1) as pool:
        try:
            running = {pool.submit(outcome_of, run): case for case, run in cases}
            for done in as_completed(running):
                tell(running[done], *done.result())
        except KeyboardInterrupt:
            machine.processes.stop_all()
            raise
    verdict, counts = verdict_of(words), ", ".join(f"{count} {word}" for word, count in words.items())
    say(f"{verdict} {name} ({time.monotonic() - began:.0f} s): {counts}")
    return verdict
