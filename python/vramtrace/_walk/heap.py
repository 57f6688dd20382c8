"""The part of the heap that leads to memory. The shim picks it out, so the search sees few objects."""

from __future__ import annotations

from .kinds import descendants, loaded

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .pytorch import PyTorch
    from .roots import Roots
    from .shim import Shim

# The states that the scan gives.
REACHABLE, HELD_FROM_OUTSIDE, UNREACHABLE, NAMESPACE = range(4)


def scan(shim: Shim, roots: Roots, pytorch: PyTorch | None, buffers: bool, is_whole: bool) -> Heap:
    types = pytorch.types() if pytorch else []
    fixes = pytorch.fixes() if pytorch else []
    # With the native heap recorded, arrays and byte strings are blocks too.
    array = loaded("numpy", "ndarray") if buffers else None
    if buffers:
        types += [bytearray, *(descendants(array) if array else ())]
    # The scan may find our own objects. Nothing that holds its answer may exist yet: it would be a cycle.
    objects, states, partial = shim.scan(roots.near(), roots.far(), types, fixes, buffers, is_whole)
    return Heap(objects, states, partial, buffers, array)


class Heap:
    def __init__(
        self, objects: list[object], states: bytes, partial: str | None, buffers: bool, array: type | None
    ) -> None:
        self.partial, self.buffers, self.array = partial, buffers, array
        self.objects: dict[int, Any] = {}
        # What native code, or a running frame's temporaries, refer to.
        self.held_from_outside: list[object] = []
        self.unreachable: list[object] = []
        # The ids of the namespaces that have one of `objects` in them.
        self.namespaces: set[int] = set()
        for found, state in zip(objects, states, strict=True):
            if state == NAMESPACE:
                self.namespaces.add(id(found))
                continue
            self.objects[id(found)] = found
            if state == HELD_FROM_OUTSIDE:
                self.held_from_outside.append(found)
            elif state == UNREACHABLE:
                self.unreachable.append(found)
