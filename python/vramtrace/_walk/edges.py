"""Names the references from one Python object to others."""

from __future__ import annotations

import gc
import sys
from _collections import deque  # type: ignore[import-not-found]

from .frames import CELL, Frames, function_name
from .kinds import ancestry, class_name, derives, field, loaded, members
from .paths import (
    ANY_ITEM,
    ANY_KEY,
    BOUND_METHOD,
    BUFFER,
    CACHE,
    CLOSURE,
    GENERATOR,
    ITEM,
    OTHER,
    PARAMETER,
    SAME,
    SUBMODULE,
    TRACEBACK,
    Step,
    attribute,
    shortened,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from typing import Any

    from .heap import Heap
    from .shim import Shim

    Edge = tuple[Step, object]
    Namer = Callable[["Edges", Any], Iterable[Edge]]

_FUNCTION: Any = type(lambda: None)
_MEMBER = type(vars(_FUNCTION)["__globals__"])
_FRAME = type(sys._getframe())
_GENERATOR_FRAMES = {"generator": "gi_frame", "coroutine": "cr_frame", "async_generator": "ag_frame"}
_EXCEPTION_FIELDS = [
    (name, field(BaseException, name)) for name in ("__traceback__", "__cause__", "__context__", "args")
]
_MODULE_TABLES = {"_modules": SUBMODULE, "_parameters": PARAMETER, "_buffers": BUFFER}
_NO_DIGITS = dict.fromkeys(b"0123456789")
# A container with more entries than this is a collection, whose keys say nothing.
_FEW = 8


class Edges:
    """Only references to objects that lead to memory are named."""

    def __init__(self, shim: Shim, heap: Heap) -> None:
        self._shim = shim
        self._wanted = heap.objects
        self._frames = Frames(shim)
        self._module = loaded("torch.nn.modules.module", "Module")
        self._namers: dict[int, list[Namer]] = {}
        # What the namers have dealt with, for the object in hand.
        self._covered: set[int] = set()

    def of(self, owner: object) -> list[Edge]:
        wanted, kind = self._wanted, type(owner)
        referents = [child for child in gc.get_referents(owner) if id(child) in wanted]
        if kind is list or kind is set or kind is frozenset or kind is deque:
            return [(ANY_ITEM, child) for child in referents]
        if kind is tuple:
            return self._by_position(gc.get_referents(owner)[::-1])
        if kind is CELL:
            return [(SAME, child) for child in referents]
        if not referents:
            return []
        if id(kind) not in self._namers:
            self._namers[id(kind)] = self._namers_for(kind)
        self._covered = set()
        edges = [
            edge for namer in self._namers[id(kind)] for edge in namer(self, owner) if id(edge[1]) in wanted
        ]
        self._covered.update(id(child) for _, child in edges)
        inside = Step(f" -> inside {shortened(class_name(kind))}", 6, ITEM)
        for child in referents:
            if id(child) not in self._covered:
                edges.append((Step(".__class__", 6) if child is kind else inside, child))
        return edges

    def _namers_for(self, kind: type) -> list[Namer]:
        if kind is dict:
            return [Edges._entries]
        if derives(kind, type):
            return [Edges._class_attributes]
        if kind is _FUNCTION:
            return [Edges._closure, Edges._attributes]
        if kind is _FRAME:
            return [Edges._frame]
        if kind is loaded("_functools", "_lru_cache_wrapper"):
            return [Edges._attributes, Edges._cache]
        if kind is loaded("_thread", "_local"):
            return [Edges._thread_local]
        if "__module__" not in members(kind):
            if class_name(kind) == "traceback":
                return [Edges._traceback]
            if class_name(kind) in _GENERATOR_FRAMES:
                return [Edges._generator]
        namers: list[Namer] = [Edges._attributes, Edges._slots]
        if derives(kind, BaseException):
            namers.append(Edges._exception)
        elif derives(kind, dict):
            namers.append(Edges._entries)
        elif derives(kind, tuple):
            namers.append(Edges._fields)
        elif any(derives(kind, base) for base in (list, set, frozenset, deque)):
            namers.append(Edges._items)
        return namers

    def _by_position(self, items: list[object]) -> list[Edge]:
        found = [(index, item) for index, item in enumerate(items) if id(item) in self._wanted]
        if len(items) > _FEW or len(found) > 1:
            return [(ANY_ITEM, item) for _, item in found]
        return [(Step(f"[{index}]"), item) for index, item in found]

    def _fields(self, owner: tuple[object, ...]) -> Iterable[Edge]:
        items = list(tuple.__iter__(owner))
        names = next(
            (members(kind)["_fields"] for kind in ancestry(type(owner)) if "_fields" in members(kind)), ()
        )
        if type(names) is tuple and len(names) == len(items) and all(type(name) is str for name in names):
            return [(attribute(name, type(owner)), item) for name, item in zip(names, items, strict=True)]
        return self._by_position(items)

    def _items(self, owner: object) -> Iterator[Edge]:
        for child in gc.get_referents(owner):
            if id(child) not in self._covered and child is not type(owner):
                yield ANY_ITEM, child

    def _entries(self, owner: dict[object, object]) -> Iterator[Edge]:
        entries = list(dict.items(owner))
        found = [entry for entry in entries if id(entry[1]) in self._wanted]
        # Keys that differ only in their digits are a series, like `layer0` and `layer1`.
        shapes = {key.translate(_NO_DIGITS) for key, _ in found[:_FEW] if type(key) is str}
        for key, value in found:
            yield (Step(f"[{shortened(repr(key))}]") if len(shapes) == len(found) else ANY_ITEM), value
        yield from ((ANY_KEY, key) for key, _ in entries if id(key) in self._wanted)

    def _attributes(self, owner: object) -> Iterator[Edge]:
        names = self._shim.attributes(owner)
        if names is None:
            return
        self._covered.add(id(names))
        kind = type(owner)
        is_module = derives(kind, self._module)
        for name, value in list(dict.items(names)):
            if id(value) not in self._wanted or type(name) is not str:
                continue
            self._covered.add(id(value))
            if is_module and name in _MODULE_TABLES and derives(type(value), dict):
                yield from self._module_table(kind, _MODULE_TABLES[name], value)
            else:
                yield attribute(name, kind), value

    def _module_table(self, owner: type, kind: int, table: Any) -> Iterator[Edge]:
        """`nn.Module` shows the entries of these tables as attributes."""
        for name, value in list(dict.items(table)):
            if type(name) is str:
                step = Step("[*]", 1, kind) if name.isdigit() else attribute(name, owner, kind)
                step.cost = 1
                yield step, value

    def _slots(self, owner: object) -> Iterator[Edge]:
        """`__slots__`, and the fields of built-in classes such as methods and partials."""
        for kind in ancestry(type(owner)):
            for name, member in list(members(kind).items()):
                if type(member) is _MEMBER and name not in ("__dict__", "__weakref__"):
                    try:
                        value = member.__get__(owner)
                    except (AttributeError, TypeError):
                        continue
                    self._covered.add(id(value))
                    yield attribute(name, kind, hints=BOUND_METHOD if name == "__self__" else 0), value

    def _class_attributes(self, owner: type) -> Iterator[Edge]:
        self._covered.update(id(table) for table in gc.get_referents(members(owner)))
        self._covered.update((id(ancestry(owner)), id(field(type, "__bases__")(owner))))
        for kind in ancestry(owner):
            self._covered.add(id(kind))
            for name, value in list(members(kind).items()):
                if id(value) in self._wanted and type(name) is str:
                    step = attribute(name, kind)
                    step.cost += kind is not owner
                    yield step, value

    def _closure(self, owner: Any) -> Iterator[Edge]:
        self._covered.add(id(owner.__closure__))
        for name, cell in zip(owner.__code__.co_freevars, owner.__closure__ or (), strict=False):
            for value in gc.get_referents(cell):
                yield Step(f" -> closure: {name}", 3, OTHER, CLOSURE, id(owner.__code__)), value
        code, by_position, by_name = owner.__code__, owner.__defaults__, owner.__kwdefaults__
        self._covered.update((id(by_position), id(by_name)))
        values = [*tuple.__iter__(by_position)] if by_position is not None else []
        defaults = [*zip(code.co_varnames[: code.co_argcount][::-1], values[::-1], strict=False)]
        for name, value in defaults + ([*dict.items(by_name)] if by_name is not None else []):
            if type(name) is str:
                yield Step(f" -> __defaults__: {name}", 4, OTHER, 0, id(code)), value
        yield attribute("__globals__", _FUNCTION), owner.__globals__

    def _cache(self, owner: object) -> Iterator[Edge]:
        step = Step(" -> lru_cache[*]", 2, ITEM, CACHE)
        for child in gc.get_referents(owner):
            if id(child) not in self._covered and child is not type(owner):
                self._covered.add(id(child))
                # An unbounded cache is a dictionary. A bounded one shows its keys and results directly.
                entries = gc.get_referents(child) if type(child) is dict else [child]
                yield from ((step, entry) for entry in entries)

    def _thread_local(self, owner: object) -> Iterator[Edge]:
        for table in gc.get_referents(owner):
            if type(table) is dict:
                self._covered.add(id(table))
                for names in list(table.values()):
                    for name, value in list(names.items()) if type(names) is dict else ():
                        if type(name) is str:
                            yield attribute(name, type(owner)), value

    def _exception(self, owner: BaseException) -> Iterator[Edge]:
        for name, read in _EXCEPTION_FIELDS:
            yield (
                attribute(name, BaseException, hints=TRACEBACK if name == "__traceback__" else 0),
                read(owner),
            )

    def _traceback(self, owner: Any) -> Iterator[Edge]:
        yield Step("", 1, OTHER, TRACEBACK), owner.tb_frame
        yield SAME, owner.tb_next

    def _variables(self, frame: Any, hints: int) -> Iterator[Edge]:
        function = function_name(frame.f_code)
        for name, value in self._frames.variables(frame).items():
            yield Step(f" -> {function}(): {name}", 2, OTHER, hints), value

    def _frame(self, owner: Any) -> Iterator[Edge]:
        self._covered.update(id(child) for child in gc.get_referents(owner) if type(child) is CELL)
        yield from self._variables(owner, 0)
        yield Step("", 2), owner.f_back

    def _generator(self, owner: object) -> Iterator[Edge]:
        frame = getattr(owner, _GENERATOR_FRAMES[class_name(type(owner))])
        if frame is not None:
            self._covered.add(id(frame))
            self._covered.update(id(child) for child in gc.get_referents(owner) if type(child) is CELL)
            yield from self._variables(frame, GENERATOR)
