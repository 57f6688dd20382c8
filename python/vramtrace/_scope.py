"""Scopes. The current one is a context variable, which the shim reads, so it follows an asyncio task."""

import functools
import inspect
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar, cast

from . import _shim

Function = TypeVar("Function", bound=Callable[..., Any])


class _Path(bytes):
    """A scope's path. The shim finds it among a context's values by this class."""


_NO_SCOPE = _Path()
_current = ContextVar("vramtrace.scope", default=_NO_SCOPE)


class scope:
    """Labels what this thread or asyncio task allocates inside a `with` block or a decorated function.

    Scopes nest: `eval` inside `epoch` is `epoch/eval`. A task starts in the scope that it was created in.
    """

    def __init__(self, label: str) -> None:
        self._label = _shim.encode(label)

    def __enter__(self) -> None:
        outer = self._outer = _current.get()
        _enter(_Path(outer + b"/" + self._label if outer else self._label))

    def __exit__(self, *_: object) -> None:
        _enter(self._outer)

    def __call__(self, function: Function) -> Function:
        label = self._label.decode()

        @functools.wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            with scope(label):
                return function(*arguments, **keywords)

        @functools.wraps(function)
        async def call_async(*arguments: Any, **keywords: Any) -> Any:
            with scope(label):
                return await function(*arguments, **keywords)

        return cast(Function, call_async if inspect.iscoroutinefunction(function) else call)


def _enter(path: _Path) -> None:
    _current.set(path)
    if shim := _shim.connect():
        shim.scope(path, id(_Path))
