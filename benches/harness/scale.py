"""Many blocks, long runs, start-up and large reports."""

import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from . import plans
from . import workers as w
from .build import BUILT
from .plans import KIB, MIB, Plan, between
from .results import Section
from .workers import Contender, Entrant, race

MILLION = 1_000_000
SIZES = between(256, 16 * KIB)


def million() -> Section:
    patterns: dict[str, Callable[[int], Plan]] = {
        "A block freed at once": lambda live: plans.brief(f"brief {live}", live, SIZES),
        "All allocated, then all freed": lambda live: plans.sweep(f"sweep {live}", live, SIZES),
        "A random block replaced": lambda live: plans.churn(f"churn {live}", live, SIZES, MILLION // 2),
    }
    field = [w.SHIM_OFF, w.SHIM]
    section = Section(
        "A thousand live blocks, then a million", ["", *(contender.name for contender in field)]
    )
    for title, make in patterns.items():
        few, many = make(1000), make(MILLION)
        timings = race([Entrant(contender, plan) for contender in field for plan in (few, many)], rounds=7)
        results = list(zip(timings[::2], timings[1::2], strict=True))
        section.rows.append(
            [title, *(f"{a.time:.0f} ns, {b.time:.0f} ns ({b.over(a):.1f}x)" for a, b in results)]
        )
    costs = []
    for contender in field:
        with w.started(contender, many) as worker:
            costs.append((worker.set_up().resident - worker.first.resident) / MILLION)
    section.rows.append(["Host bytes a block", *(f"{cost:.0f}" for cost in costs)])
    return section


def long_run() -> Section:
    plan = plans.churn("long run", 10_000, between(256, MIB), pairs=100_000)
    section = Section(
        "A long run with 10,000 blocks live", ["Allocations", "Host memory added", "Capture file"]
    )
    for allocations in 10 * MILLION, 100 * MILLION:
        with w.started(w.SHIM, plan) as worker:
            worker.set_up()
            resident = worker.run(allocations // plan.pairs).resident - worker.first.resident
            worker.stop()
            sizes = [
                resident,
                sum(path.stat().st_size for path in worker.output.iterdir() if path != worker.log),
            ]
        section.rows.append([f"{allocations:,}", *(f"{size / MIB:.1f} MiB" for size in sizes)])
    return section


def seconds_to_first_line(contender: Contender) -> float:
    with w.scratch() as output:
        began = time.perf_counter()
        worker = w.Worker(contender, [], output)
        elapsed = time.perf_counter() - began
        worker.stop()
    return elapsed


def start_up() -> Section:
    program = [
        sys.executable,
        "-c",
        "import torch; torch.zeros(1, device='cuda'); print(0, 0, 0, 0, flush=True)",
    ]
    field = [Contender("PyTorch", w.BARE, program), Contender("under vramtrace", w.TRACED, program)]
    bare, traced = map(min, zip(*([seconds_to_first_line(c) for c in field] for _ in range(8)), strict=True))
    section = Section("From launch to PyTorch's first tensor (best of 8)", ["", "Time"])
    section.rows = [[field[0].name, f"{bare:.2f} s"], [field[1].name, f"{traced:.2f} s"]]
    return section


def seconds_to_report(output: Path) -> float:
    began = time.perf_counter()
    subprocess.run([w.VRAMTRACE, "report", output], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def report() -> Section:
    program = Contender("many stacks", w.TRACED, [BUILT / "many_stacks", str(MILLION), "50000"])
    with w.scratch() as output:
        began = time.perf_counter()
        subprocess.run(program.arguments(), env=program.environment(output), check=True, capture_output=True)
        whole = time.perf_counter() - began
        seconds = min(seconds_to_report(output) for _ in range(3))
    section = Section("A million live blocks from 50,000 stacks", ["", "Time"])
    section.rows = [["`vramtrace run`, whole", f"{whole:.2f} s"], ["`vramtrace report`", f"{seconds:.2f} s"]]
    return section
