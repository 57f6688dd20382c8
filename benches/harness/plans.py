"""Plans: the allocations and frees that every contender performs alike.

A plan's file is 64-bit words: the number of slots, of set-up operations and of loop operations, then the
operations. From its low end an operation has 22 bits of slot, 8 of call site and 34 of size; size 0 frees the
slot. The loop leaves the same slots live as it found, so it can be repeated.
"""

import pickle
import random
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from .build import BUILT

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
SLOT_BITS, SIZE_SHIFT, SITES = 22, 30, 256
SLOT_MASK = (1 << SLOT_BITS) - 1

Sizes = Callable[[random.Random], int]


@dataclass(frozen=True)
class Plan:
    name: str
    path: Path
    pairs: int
    """Allocations in one pass of the loop."""
    peak_live: int
    """Over the set-up and one pass, with sizes rounded up to 512 as PyTorch and vramtrace both count them."""


def allocation(slot: int, size: int, site: int = 0) -> int:
    return slot | site % SITES << SLOT_BITS | size << SIZE_SHIFT


def write(name: str, slots: int, setup: Sequence[int], loop: Sequence[int]) -> Plan:
    path = BUILT / "plans" / name.replace(" ", "-")
    path.parent.mkdir(exist_ok=True)
    words = array("Q", [slots, len(setup), len(loop), *setup, *loop])
    path.write_bytes(words.tobytes())
    sizes, live, peak = [0] * slots, 0, 0
    for operation in words[3:]:
        slot, size = operation & SLOT_MASK, (operation >> SIZE_SHIFT) + 511 & ~511
        live += size - sizes[slot]
        sizes[slot], peak = size, max(peak, live)
    return Plan(name, path, sum(operation >> SIZE_SHIFT > 0 for operation in loop), peak)


def between(smallest: int, largest: int) -> Sizes:
    """Any size, with each doubling equally likely."""
    return lambda draw: int(smallest * (largest / smallest) ** draw.random())


def churn(name: str, live: int, sizes: Sizes, pairs: int = 50_000, resize: bool = True) -> Plan:
    """Frees a random block and allocates another in its place: of a new size, or else of the same."""
    draw = random.Random(1)
    first = [allocation(slot, sizes(draw)) for slot in range(live)]
    loop: list[int] = []
    for _ in range(pairs):
        slot = draw.randrange(live)
        loop += slot, allocation(slot, sizes(draw)) if resize else first[slot]
    return write(name, live, first, loop)


def brief(name: str, live: int, sizes: Sizes, pairs: int = 50_000) -> Plan:
    """Allocates a block and frees it at once, while the others stay live."""
    draw = random.Random(1)
    setup = [allocation(slot, sizes(draw)) for slot in range(live)]
    loop = [operation for _ in range(pairs) for operation in (allocation(live, sizes(draw)), live)]
    return write(name, live + 1, setup, loop)


def sweep(name: str, live: int, sizes: Sizes) -> Plan:
    """Allocates all the blocks, then frees them all in the same order."""
    draw = random.Random(1)
    return write(name, live, [], [*(allocation(slot, sizes(draw)) for slot in range(live)), *range(live)])


class PlainData(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"a snapshot holds only plain data, not {module}.{name}")


def from_snapshot(name: str, path: Path) -> Plan:
    """A PyTorch snapshot's busiest device, on one stream. Each stack, or failing that size, gets a call site.

    Blocks that were live before the history began are the set-up. The loop ends by freeing what it left.
    """
    with path.open("rb") as file:
        snapshot: dict[str, Any] = PlainData(file).load()
    device, events = max(enumerate(snapshot["device_traces"]), key=lambda trace: len(trace[1]))
    slot_of: dict[int, int] = {}
    sites: dict[object, int] = {}
    spare: list[int] = []
    inherited: list[int] = []
    loop: list[int] = []
    for event in events:
        if event["action"] == "alloc" and event["size"]:
            slot = slot_of[event["addr"]] = spare.pop() if spare else len(slot_of)
            stack = tuple((frame["filename"], frame["line"]) for frame in event.get("frames", ()))
            loop.append(allocation(slot, event["size"], sites.setdefault(stack or event["size"], len(sites))))
        elif event["action"] == "free_completed" and event["addr"] in slot_of:
            spare.append(slot_of.pop(event["addr"]))
            loop.append(spare[-1])
    for segment in (segment for segment in snapshot["segments"] if segment.get("device", 0) == device):
        address = segment["address"]
        for block in segment["blocks"]:
            if block["state"] == "active_allocated" and address not in slot_of:
                inherited.append(block["size"])
            address += block["size"]
    slots = len(slot_of) + len(spare)
    setup = [allocation(slots + index, size) for index, size in enumerate(inherited)]
    return write(name, slots + len(setup), setup, [*loop, *slot_of.values()])
