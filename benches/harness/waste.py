"""Device memory: how much is reserved, how often the driver is called, and how small a device will do."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import workers as w
from .plans import MIB, Plan
from .results import Section, mib
from .traces import traces
from .workers import Contender, OutOfMemoryError, Reading

FIELD = [w.TORCH, w.EXPANDABLE, w.SHIM_OFF.but("vramtrace")]
PAGE = 2 * MIB


def perform(contender: Contender, plan: Plan) -> Reading:
    with w.started(contender, plan) as worker:
        worker.set_up()
        return worker.run(1)


def waste(snapshots: Sequence[Path]) -> Section:
    header = ["Trace", "Peak live", *(contender.name for contender in FIELD)]
    section = Section("Peak reserved over peak live, and driver memory calls", header)
    excesses, call_ratios = [], []
    for plan in traces(snapshots):
        default, expandable, ours = readings = [perform(contender, plan) for contender in FIELD]
        cells = (f"{r.peak_reserved / plan.peak_live:.3f}, {r.driver_calls:,} calls" for r in readings)
        section.rows.append([plan.name, mib(plan.peak_live), *cells])
        excesses.append(ours.peak_reserved / expandable.peak_reserved - 1)
        call_ratios.append(
            (ours.driver_calls / expandable.driver_calls, ours.driver_calls / default.driver_calls)
        )
    result = f"{min(excesses):+.1%} to {max(excesses):+.1%}"
    section.judge(
        "Peak reserved against expandable segments", "at most +0.5%", result, max(excesses) <= 0.005
    )
    for setting, ratios in zip(("expandable", "default"), zip(*call_ratios, strict=True), strict=True):
        result = f"{min(ratios):.2f} to {max(ratios):.2f}x"
        section.judge(
            f"Driver memory calls against PyTorch, {setting}", "at most 2x", result, max(ratios) <= 2
        )
    calls = steady_state_calls()
    section.judge("Driver memory calls in 100 fixed-shape steps, `--serve`", "none", str(calls), calls == 0)
    return section


def steady_state_calls() -> int:
    with w.started(Contender("served", w.SERVED, w.python("train.py", "none"))) as worker:
        warm = worker.run(5)
        return worker.run(100).driver_calls - warm.driver_calls


def smallest_device(contender: Contender, plan: Plan) -> int:
    """Found by halving, to a page or a thousandth. It includes what the simulated context takes."""

    def completes(pages: int) -> bool:
        try:
            perform(contender.but(VRAMTRACE_SIM_MEMORY=str(pages * PAGE)), plan)
        except OutOfMemoryError:
            return False
        return True

    too_small, step = plan.peak_live // PAGE, 256
    while not completes(too_small + step):
        too_small, step = too_small + step, step * 2
    while step > max(1, plan.peak_live // PAGE // 1000):
        step //= 2
        if not completes(too_small + step):
            too_small += step
    return (too_small + step) * PAGE


def smallest(snapshots: Sequence[Path]) -> Section:
    header = ["Trace", "Peak live", *(contender.name for contender in FIELD)]
    section = Section("The smallest device on which a trace completes", header)
    excesses = []
    with ThreadPoolExecutor(2) as pool:
        searches = [
            (plan, [pool.submit(smallest_device, c, plan) for c in FIELD]) for plan in traces(snapshots)
        ]
        for plan, found in searches:
            *theirs, ours = sizes = [search.result() for search in found]
            section.rows.append([plan.name, mib(plan.peak_live), *map(mib, sizes)])
            excesses.append(ours / min(theirs) - 1)
    result = f"{min(excesses):+.1%} to {max(excesses):+.1%}"
    section.judge("Smallest device against PyTorch's better setting", "no larger", result, max(excesses) <= 0)
    return section
