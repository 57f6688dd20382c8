"""Runs vramtrace beside RMM, CUB and PyTorch's allocator on the simulated GPU, and prints Markdown tables."""

import argparse
import os
import platform
import re
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from . import build, quarter, results, scale, speed, steps, waste, workers
from .results import Section

DOCS = build.BENCHES.parent / "docs"
FIGURES = re.compile(r"(?<=<!-- figures -->\n).*(?=<!-- end of figures -->)", re.DOTALL)


def sections(snapshots: Sequence[Path]) -> dict[str, Callable[[], Section]]:
    return {
        "pairs": speed.pairs,
        "criterion": quarter.criterion,
        "replay": lambda: speed.replay(snapshots),
        "stacks": speed.stacks,
        "step": steps.time_added,
        "instructions": steps.instructions_added,
        "threads": speed.threads,
        "waste": lambda: waste.waste(snapshots),
        "smallest": lambda: waste.smallest(snapshots),
        "million": scale.million,
        "long": scale.long_run,
        "start": scale.start_up,
        "report": scale.report,
    }


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = model[1] if model else platform.machine()
    return f"Measured on the simulated GPU, on {len(os.sched_getaffinity(0))} cores of an {processor}.\n"


def main() -> None:
    names = list(sections(()))
    parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
    parser.add_argument("section", nargs="*", help=f"any of {', '.join(names)} (default: all)")
    parser.add_argument(
        "--snapshots", nargs="+", type=Path, default=[], help="PyTorch snapshots to replay too"
    )
    parser.add_argument("--write", action="store_true", help="put the figures and the plot in docs/")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.section if name not in names]:
        parser.error(f"there is no section named {unknown[0]}")
    if missing := [path for path in arguments.snapshots if not path.is_file()]:
        parser.error(f"{missing[0]} is not a file")
    if arguments.write and arguments.section:
        parser.error("--write replaces all the figures, so it runs every section")

    build.build()
    print(machine())
    measured = []
    for name in arguments.section or names:
        began = time.monotonic()
        measured.append(sections(tuple(arguments.snapshots))[name]())
        print(measured[-1].markdown(), flush=True)
        print(f"({name} took {time.monotonic() - began:.0f} s)\n", file=sys.stderr)

    if panels := {title: bars for section in measured for title, bars in section.bars.items()}:
        plot = (DOCS if arguments.write else build.BUILT) / "performance.svg"
        plot.write_text(
            results.plot(panels, [peer.name for peer in (workers.RMM, workers.CUB, workers.TORCH)])
        )
        print(f"The plot is {plot}", file=sys.stderr)
    if arguments.write:
        page = DOCS / "performance.md"
        figures = "\n".join([machine(), *(s.markdown() for s in measured)])
        page.write_text(FIGURES.sub(lambda _: figures, page.read_text()))


main()
