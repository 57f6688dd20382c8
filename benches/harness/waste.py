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
    for plan in traces(snapshots):
        readings = [perform(contender, plan) for contender in FIELD]
        cells = (f"{r.peak_reserved / plan.peak_live:.3f}, {r.driver_calls:,} calls" for r in readings)
        section.rows.append([plan.name, mib(plan.peak_live), *cells])
    return section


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
    with ThreadPoolExecutor(2) as pool:
        searches = [
            (plan, [pool.submit(smallest_device, c, plan) for c in FIELD]) for plan in traces(snapshots)
        ]
        for plan, found in searches:
            sizes = [search.result() for search in found]
            section.rows.append([plan.name, mib(plan.peak_live), *map(mib, sizes)])
    return section
