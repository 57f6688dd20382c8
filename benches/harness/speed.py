"""The time that an allocation and its free take."""

from collections.abc import Sequence
from pathlib import Path

from . import plans
from . import workers as w
from .build import BUILT
from .plans import KIB, MIB, between
from .results import Section
from .traces import traces
from .workers import Contender, Entrant, Timing, race

MIXED = between(256, 8 * MIB)
TENSOR_SIZES = [rows * width * 4 for rows in (1, 16, 128, 2048) for width in (64, 256, 768, 1000, 1024)]


def cell(timing: Timing, rmm: Timing) -> str:
    calls = f", {timing.driver_calls:,} driver calls" if timing.driver_calls else ""
    return f"{timing.time:,.0f} ns ({rmm.over(timing):.2f}x){calls}"


def pairs() -> Section:
    patterns = {
        "One size, freed at once": plans.brief("one size", 1000, lambda _: 4 * KIB),
        "20 tensor sizes, random order": plans.churn("tensors", 1000, lambda draw: draw.choice(TENSOR_SIZES)),
        "Any size to 1 MiB, random order": plans.churn("small", 1000, between(256, MIB)),
        "Any size to 8 MiB, random order": plans.churn("mixed", 1000, MIXED),
    }
    field = [w.RMM, w.CUB, w.TORCH, w.LINKED_OFF, w.SHIM_OFF, w.LINKED, w.SHIM, w.BUFFER]
    section = Section("An allocation and its free, 1,000 blocks live (speed against RMM's)", ["", *patterns])
    results = {
        title: dict(zip((c.name for c in field), race([Entrant(c, plan) for c in field], 11), strict=True))
        for title, plan in patterns.items()
    }
    section.rows = [[c.name, *(cell(r[c.name], r[w.RMM.name]) for r in results.values())] for c in field]
    for title in list(patterns)[:2]:
        section.bars[title] = {name: timing.time for name, timing in results[title].items()}
    return section


def replay(snapshots: Sequence[Path]) -> Section:
    field = [w.RMM, w.TORCH, w.SHIM_OFF, w.SHIM]
    section = Section("Replay of training traces (speed against RMM's)", ["Trace", *(c.name for c in field)])
    for plan in traces(snapshots):
        timings = race([Entrant(contender, plan) for contender in field], rounds=5)
        section.rows.append([plan.name, *(cell(timing, timings[0]) for timing in timings)])
        if not section.bars:
            section.bars[f"Replay: {plan.name}"] = {
                c.name: t.time for c, t in zip(field, timings, strict=True)
            }
    return section


def threads() -> Section:
    plan = plans.churn("threads", 1000, lambda draw: draw.choice(TENSOR_SIZES[:15]), pairs=20_000)
    header = ["", "1 thread", "2 threads", "16 threads"]
    section = Section("Threads on their own streams (pairs a microsecond, and against one thread)", header)
    for contender in w.RMM, w.TORCH, w.SHIM_OFF, w.SHIM:
        timings = race([Entrant(contender, plan, count) for count in (1, 2, 16)], 25, turn_seconds=0.06)
        gains = [timings[0].over(timing) for timing in timings]
        cells = (
            f"{1000 / timing.time:.1f} ({gain:.2f}x)" for timing, gain in zip(timings, gains, strict=True)
        )
        section.rows.append([contender.name, *cells])
    return section


def stacks() -> Section:
    def from_python(name: str, way: Sequence[str], history: str) -> Contender:
        return Contender(name, way, w.python("from_python.py", BUILT / "torch.so", history))

    field = [
        from_python("PyTorch", w.BARE, "none"),
        from_python('with its history, `stacks="all"`', w.BARE, "all"),
        from_python("under vramtrace", w.TRACED, "none"),
    ]
    plan = plans.brief("from python", 1000, lambda _: 4 * KIB, pairs=5000)
    timings = race([Entrant(contender, plan) for contender in field], rounds=31)
    bare = timings[0]
    section = Section("PyTorch's allocator beneath 30 native and 20 Python frames", ["", "A pair", "Added"])
    for contender, timing in zip(field, timings, strict=True):
        section.rows.append(
            [contender.name, f"{timing.time:,.0f} ns", f"{(timing.over(bare) - 1) * bare.time:,.0f} ns"]
        )
    return section
