"""The time that an allocation and its free take."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from . import plans
from . import workers as w
from .build import BUILT
from .plans import KIB, MIB, between
from .results import Section, spread
from .traces import traces
from .workers import Contender, Entrant, Timing, race

LATE_STEP = 2000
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
    for contender, least in (w.LINKED_OFF, 3), (w.SHIM_OFF, 3), (w.LINKED, 1), (w.SHIM, 1), (w.BUFFER, 1):
        speeds = [result[w.RMM.name].over(result[contender.name]) for result in results.values()]
        measure = f"Allocation and free: {contender.name}"
        section.judge(measure, f"{least}x RMM's speed", f"{spread(speeds)}x", min(speeds) >= least)
    return section


def replay(snapshots: Sequence[Path]) -> Section:
    field = [w.RMM, w.TORCH, w.SHIM_OFF, w.SHIM]
    section = Section("Replay of training traces (speed against RMM's)", ["Trace", *(c.name for c in field)])
    speeds = []
    for plan in traces(snapshots):
        timings = race([Entrant(contender, plan) for contender in field], rounds=5)
        section.rows.append([plan.name, *(cell(timing, timings[0]) for timing in timings)])
        speeds.append(timings[0].over(timings[-1]))
        if not section.bars:
            section.bars[f"Replay: {plan.name}"] = {
                c.name: t.time for c, t in zip(field, timings, strict=True)
            }
    section.judge("Replay of traces, recording", "2x RMM's speed", f"{spread(speeds)}x", min(speeds) >= 2)
    return section


def threads() -> Section:
    plan = plans.churn("threads", 1000, lambda draw: draw.choice(TENSOR_SIZES[:15]), pairs=20_000)
    header = ["", "1 thread", "2 threads", "16 threads"]
    section = Section("Threads on their own streams (pairs a microsecond, and against one thread)", header)
    for contender in w.RMM, w.TORCH, w.SHIM_OFF, w.SHIM:
        timings = race([Entrant(contender, plan, count) for count in (1, 2, 16)], 25, turn_seconds=0.06)
        _, two, many = gains = [timings[0].over(timing) for timing in timings]
        cells = (
            f"{1000 / timing.time:.1f} ({gain:.2f}x)" for timing, gain in zip(timings, gains, strict=True)
        )
        section.rows.append([contender.name, *cells])
        if contender in (w.SHIM_OFF, w.SHIM):
            result = f"{two:.2f}x; {many:.2f}x"
            section.judge(
                f"2 threads; 16: {contender.name}", "1.7x one; 1x", result, two >= 1.7 and many >= 1
            )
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
    bare, history, ours = timings = race([Entrant(contender, plan) for contender in field], rounds=31)
    section = Section("PyTorch's allocator beneath 30 native and 20 Python frames", ["", "A pair", "Added"])
    for contender, timing in zip(field, timings, strict=True):
        section.rows.append(
            [contender.name, f"{timing.time:,.0f} ns", f"{(timing.over(bare) - 1) * bare.time:,.0f} ns"]
        )
    share = (ours.over(bare) - 1) / (history.over(bare) - 1)
    section.judge("Cost added to PyTorch's call", "0.1 of its history's", f"{share:.3f}", share <= 0.1)
    return section


def take_turns(workers: Sequence[w.Worker], skipped: int, rounds: int, steps: int) -> list[Timing]:
    """Times a training step in each worker, after each has made `skipped` more."""
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda worker: worker.run(skipped), workers))
    timings = [Timing([], 0) for _ in workers]
    for turn in range(rounds * len(workers)):
        index = (turn + turn // len(workers)) % len(workers)
        timings[index].rounds.append(workers[index].run(steps).nanoseconds / steps)
    return timings


def step(rounds: int = 150, steps: int = 3, warm_up: int = 40) -> Section:
    field = [
        Contender("PyTorch", w.BARE, w.python("train.py", "none")),
        Contender('with its history, `stacks="all"`', w.BARE, w.python("train.py", "all")),
        Contender("under vramtrace", w.TRACED, w.python("train.py", "none")),
        Contender("under vramtrace, `--serve`", w.SERVED, w.python("train.py", "none")),
    ]
    with ExitStack() as stack:
        workers = [stack.enter_context(w.started(contender)) for contender in field]
        early = take_turns(workers, warm_up, rounds, steps)
        # History costs the same throughout, and is slow to get there.
        late = take_turns([workers[0], *workers[2:]], LATE_STEP - warm_up - rounds * steps, rounds, steps)
    header = [
        "",
        "Median step",
        "Against bare",
        "Total time, with holder walks",
        f"Median from step {LATE_STEP:,}",
    ]
    section = Section(f"A host-bound transformer, steps {warm_up} to {warm_up + rounds * steps}", header)
    bare, _, traced, served = early
    later = [f"{timing.over(late[0]) - 1:+.1%}" for timing in late]
    for contender, timing, last in zip(field, early, [later[0], "", *later[1:]], strict=True):
        shares = timing.over(bare), sum(timing.rounds) / sum(bare.rounds)
        section.rows.append(
            [contender.name, f"{timing.time / 1e6:.2f} ms", *(f"{s - 1:+.1%}" for s in shares), last]
        )
    for measure, timing, most in ("Step time", traced, 0.05), ("Step time, `--serve`", served, 0):
        added = timing.over(bare) - 1
        section.judge(measure, f"at most {most:+.0%}", f"{added:+.1%}", added <= most)
    return section
