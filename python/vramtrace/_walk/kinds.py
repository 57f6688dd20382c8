"""Asks about objects and classes in ways that no property, `__getattr__` or metaclass can answer."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

_TYPE = vars(type)
ancestry: Callable[[type], tuple[type, ...]] = _TYPE["__mro__"].__get__
members: Callable[[type], Mapping[str, Any]] = _TYPE["__dict__"].__get__
class_name: Callable[[type], str] = _TYPE["__name__"].__get__
_module_dict: Callable[[object], dict[str, Any]] = vars(type(sys))["__dict__"].__get__


def derives(kind: type, base: type | None) -> bool:
    return base is not None and type.__subclasscheck__(base, kind)


def descendants(base: type) -> list[type]:
    found = {id(base): base}
    children: list[type] = type.__subclasses__(base)
    for child in children:
        found.update((id(kind), kind) for kind in descendants(child))
    return list(found.values())


def globals_of(module: object) -> dict[str, Any] | None:
    return _module_dict(module) if derives(type(module), type(sys)) else None


def loaded(module: str, name: str) -> Any:
    """A name of a module that the program has already imported, or `None`."""
    return (globals_of(sys.modules.get(module)) or {}).get(name)


def field(owner: type, name: str) -> Callable[[object], Any]:
    """The reader of a built-in class's attribute, which ignores what a subclass puts in its place."""
    for kind in ancestry(owner):
        if name in members(kind):
            reader: Callable[[object], Any] = members(kind)[name].__get__
            return reader
    raise AttributeError(name)
