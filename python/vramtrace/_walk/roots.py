"""Where paths begin: module globals and every thread's frames, the user's before any library's."""

from __future__ import annotations

import sys

from .frames import CELL, Frames, function_name, is_function
from .kinds import class_name, derives, field, globals_of, loaded
from .paths import FAR, IN_FLIGHT, LOCAL, NAME, NATIVE, OTHER, TRACEBACK, Step, shortened

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from types import CodeType, FrameType
    from typing import Any

    from .heap import Heap
    from .shim import Shim

    Root = tuple[Step, object]

_OUR_FILES = "<vramtrace>"
# Under `python -S` the program may not have imported `os`.
_OS_FILE = loaded("os", "__file__")
_STANDARD_LIBRARY = ("<frozen", _OS_FILE.rpartition("/")[0] + "/") if type(_OS_FILE) is str else ("<frozen",)
_traceback_of = field(BaseException, "__traceback__")


def _is_library(file: str) -> bool:
    return "/site-packages/" in file or "/dist-packages/" in file or file.startswith(_STANDARD_LIBRARY)


def _prefix(code: CodeType) -> str:
    """What a path puts before the names in a frame."""
    return f"{function_name(code)}(): " if is_function(code) else ""


def _stacks() -> Iterator[list[FrameType]]:
    """Each thread's frames but ours, outermost first."""
    innermost = sys._current_frames()
    for thread in list(innermost):
        # Taken out, since a dictionary that held this very frame would make a cycle.
        frame: FrameType | None = innermost.pop(thread)
        stack = []
        while frame is not None:
            if not frame.f_code.co_filename.startswith(_OUR_FILES):
                stack.append(frame)
            frame = frame.f_back
        yield stack[::-1]


def is_importing() -> bool:
    return any(frame.f_code.co_name == "_find_and_load" for stack in _stacks() for frame in stack)


def _failed_stack() -> list[FrameType]:
    """The frames of an exception that ended the program, which read best as if they were still running."""
    error = vars(sys).get("last_value")
    if not derives(type(error), BaseException) or hasattr(sys, "ps1"):
        return []
    stack, traceback = [], _traceback_of(error)
    while traceback is not None:
        stack.append(traceback.tb_frame)
        traceback = traceback.tb_next
    return stack


class Scope:
    """A module's globals, or a copy of a frame's variables."""

    __slots__ = ("prefix", "names", "cost", "hints")

    def __init__(self, prefix: str, names: dict[str, Any], cost: int, hints: int = 0) -> None:
        self.prefix, self.names, self.cost, self.hints = prefix, names, cost, hints


class Roots:
    def __init__(self, shim: Shim) -> None:
        self._reader = Frames(shim)
        self._user: list[Scope] = []
        self._library_globals: list[Scope] = []
        self._library_frames: list[Scope] = []
        self._frames: list[FrameType] = []
        self._seen: set[int] = set()
        for name, module in list(sys.modules.items()):
            self._add_globals(name, globals_of(module))
        for stack in _stacks():
            self._add_stack(stack, 0)
        self._add_stack(_failed_stack(), TRACEBACK)

    def _add_globals(self, name: object, names: dict[str, Any] | None) -> None:
        if names is None or id(names) in self._seen:
            return
        self._seen.add(id(names))
        file = dict.get(names, "__file__")
        if type(name) is not str or name in ("__main__", "__mp_main__"):
            self._user.append(Scope("", names, 0))
        elif type(file) is str and not _is_library(file):
            self._user.append(Scope(name + ".", names, 2))
        else:
            self._library_globals.append(Scope(name + ".", names, 0, FAR))

    def _add_stack(self, stack: list[FrameType], hints: int) -> None:
        depth = 0
        for frame in stack:
            code = frame.f_code
            self._frames.append(frame)
            # `runpy` and `exec` run code whose globals are no module's.
            self._add_globals(dict.get(frame.f_globals, "__name__"), frame.f_globals)
            scope = Scope(_prefix(code), self._reader.variables(frame), 1, hints | LOCAL)
            if _is_library(code.co_filename):
                self._library_frames.append(scope)
            else:
                # An outer frame's variables last longer, so they make better names.
                scope.cost += 3 * min(depth, 4)
                depth += is_function(code)
                self._user.append(scope)

    def near(self) -> list[object]:
        """The namespaces that hold nearly all of most programs' memory."""
        return [scope.names for scope in self._user + self._library_frames]

    def far(self) -> list[object]:
        return [*(scope.names for scope in self._library_globals), *self._frames]

    def of_user(self, heap: Heap) -> Iterator[Root]:
        return _named(self._user, heap)

    def of_library_globals(self, heap: Heap) -> Iterator[Root]:
        return _named(self._library_globals, heap)

    def of_each_library_frame(self, heap: Heap) -> Iterator[Iterator[Root]]:
        return (_named([scope], heap) for scope in self._library_frames)

    def of_temporaries(self, heap: Heap) -> Iterator[Root]:
        """What has no name yet: a list that a comprehension is filling, or a loop's iterator."""
        nameless = {id(found): found for found in heap.held_from_outside}
        tensor = loaded("torch", "Tensor")
        for frame in self._frames:
            place = _prefix(frame.f_code)
            for address in self._reader.temporaries(frame):
                if address in nameless and type(nameless[address]) is not CELL:
                    kind = type(nameless[address])
                    hints = LOCAL | FAR | IN_FLIGHT * derives(kind, tensor)
                    yield Step(f"{place}<unnamed {class_name(kind)}>", 0, OTHER, hints), nameless.pop(address)

    def of_native_code(self, heap: Heap, tensors: bool) -> Iterator[Root]:
        """Tensors go last: PyTorch keeps the Python side of each one that it holds, which says little."""
        tensor = loaded("torch", "Tensor")
        for found in heap.held_from_outside:
            if derives(type(found), tensor) == tensors:
                kind = "tensor" if tensors else class_name(type(found))
                yield Step(f"native code: <{kind}>", 0, OTHER, NATIVE | FAR), found


def _named(scopes: Iterable[Scope], heap: Heap) -> Iterator[Root]:
    for scope in scopes:
        if id(scope.names) in heap.namespaces:
            for name, value in list(dict.items(scope.names)):
                if id(value) in heap.objects and type(name) is str:
                    cost = scope.cost + 3 * name.startswith(("_", "."))
                    yield Step(scope.prefix + shortened(name), cost, NAME, scope.hints), value
