"""Reads a frame's variables. Before Python 3.13 `f_locals` would leave a snapshot that keeps them alive."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CellType, CodeType, FrameType

    from .shim import Shim

_IS_FUNCTION = 0x1  # CO_OPTIMIZED
_HAS_PROXY = sys.version_info >= (3, 13)
_NEWEST_KNOWN = (3, 14)
# From 3.11 a frame object's fourth word points to the interpreter's own frame.
_TO_SLOTS = (3,) if sys.version_info >= (3, 11) else ()
_TAG_BITS = 0b11
# The slots begin within this many words, and a probe with its two arguments is at least as long.
_PROBED = 16 if _TO_SLOTS else type(sys._getframe()).__basicsize__ // 8 + 2


def _cell_type() -> type[CellType]:
    cell = 0
    return type((lambda: cell).__closure__[0])  # type: ignore[index]


CELL = _cell_type()


def function_name(code: CodeType) -> str:
    name: str = getattr(code, "co_qualname", code.co_name)
    return name.rpartition("<locals>.")[2]


def is_function(code: CodeType) -> bool:
    return bool(code.co_flags & _IS_FUNCTION)


def _slot_names(code: CodeType) -> tuple[str, ...]:
    cells = code.co_cellvars
    if sys.version_info >= (3, 11):
        cells = tuple(name for name in cells if name not in code.co_varnames)
    return code.co_varnames + cells + code.co_freevars


def _first_slot(first: object, second: object, shim: Shim) -> int | None:
    """Finds where a frame's slots begin, by looking for this call's own arguments."""
    words = [word & ~_TAG_BITS for word in shim.words(id(sys._getframe()), _TO_SLOTS, _PROBED)]
    pairs = list(zip(words, words[1:], strict=False))
    return pairs.index((id(first), id(second))) if (id(first), id(second)) in pairs else None


class Frames:
    def __init__(self, shim: Shim) -> None:
        self._shim = shim
        is_known = sys.version_info[:2] <= _NEWEST_KNOWN
        self._first = _first_slot(object(), object(), shim) if is_known else None
        if self._first is None and not _HAS_PROXY:
            shim.warn("this Python's frames are not laid out as expected: local variables will not be named")

    def variables(self, frame: FrameType) -> dict[str, object]:
        code = frame.f_code
        if _HAS_PROXY:
            return dict(frame.f_locals.items()) if is_function(code) else {}
        if self._first is None:
            return {}
        names = _slot_names(code)
        values = self._shim.objects(id(frame), _TO_SLOTS, self._first, len(names))
        variables = {}
        for name, value in zip(names, values, strict=True):
            if type(value) is CELL and (name in code.co_cellvars or name in code.co_freevars):
                try:
                    value = value.cell_contents
                except ValueError:
                    continue
            if value is not None:
                variables[name] = value
        return variables

    def temporaries(self, frame: FrameType) -> list[int]:
        """The addresses on the frame's value stack. Some are stale, so only compare them."""
        if self._first is None:
            return []
        code = frame.f_code
        start = self._first + (len(_slot_names(code)) if is_function(code) else 0)
        words = self._shim.words(
            id(frame), _TO_SLOTS, self._first + len(_slot_names(code)) + code.co_stacksize
        )
        return [word & ~_TAG_BITS for word in words[start:]]
