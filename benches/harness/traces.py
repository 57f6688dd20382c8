"""Training traces: the workloads' own, recorded once, and any snapshots that the user names."""

import functools
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .build import BENCHES, BUILT, is_stale
from .plans import Plan, from_snapshot
from .workers import BARE, Contender, python, scratch

SHAPES, LANGUAGE_MODEL = (BENCHES / f"workloads/{name}.py" for name in ("variable_shapes", "language_model"))
WORKLOADS = [
    *(
        (SHAPES, [model, order])
        for model in ("transformer", "lstm")
        for order in ("fixed", "random", "ascending")
    ),
    *((LANGUAGE_MODEL, [way]) for way in ("checkpointing", "accumulation", "decoding")),
]


def record(workload: tuple[Path, list[str]]) -> Path:
    program, arguments = workload
    snapshot = BUILT / f"{'-'.join(arguments)}.pickle"
    if is_stale(snapshot, program):
        with scratch() as folder:
            recorder = Contender(
                "recorder", BARE, python("record.py", folder / "snapshot", program, *arguments)
            )
            variables = recorder.environment(folder)
            subprocess.run(recorder.arguments(), env=variables, check=True, stdout=subprocess.DEVNULL)
            (folder / "snapshot").replace(snapshot)
    return snapshot


@functools.cache
def workloads() -> list[Plan]:
    with ThreadPoolExecutor(2) as pool:
        return [from_snapshot(path.stem.replace("-", " "), path) for path in pool.map(record, WORKLOADS)]


@functools.cache
def traces(snapshots: Sequence[Path]) -> list[Plan]:
    return [*workloads(), *(from_snapshot(path.stem, path) for path in snapshots)]
