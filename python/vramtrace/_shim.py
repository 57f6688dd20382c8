"""The shim's C interface, if the shim is in this process."""

import ctypes
import json
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

_VERSION = 2


class Shim:
    def __init__(self, process: ctypes.CDLL) -> None:
        def function(name: str, result: Any, *arguments: Any) -> Any:
            return ctypes.CFUNCTYPE(result, *arguments)((f"vramtrace_python_{name}", process))

        event, text, address = ctypes.c_uint64, ctypes.c_char_p, ctypes.c_void_p
        self.is_recording: Callable[[], bool] = function("is_recording", ctypes.c_bool)
        self.step: Callable[[], None] = function("step", None)
        self.scope: Callable[[bytes, int], None] = function("scope", None, text, address)
        self.mark: Callable[[bytes], None] = function("mark", None, text)
        self.now: Callable[[], int] = function("now", event)
        self.still_live: Callable[[int, int], int] = function("still_live", ctypes.c_uint64, event, event)
        self._retained = function("retained", address, event, event, text)
        self._report = function("report", address)
        self._free = function("free", None, address)

    def retained(self, start: int, end: int, allowed: str) -> str | None:
        """Describes what was allocated between two points and is still live, if it is more than allowed."""
        text: str | None = self._answer(self._retained(start, end, encode(allowed)))["text"]
        return text

    def report(self) -> dict[str, Any]:
        return self._answer(self._report())

    def _answer(self, address: int) -> dict[str, Any]:
        try:
            answer: dict[str, Any] = json.loads(ctypes.string_at(address))
        finally:
            self._free(address)
        if "error" in answer:
            raise ValueError(answer["error"])
        return answer


def encode(text: str) -> bytes:
    if not isinstance(text, str):
        raise TypeError(f"expected a string, not {type(text).__name__}")
    return text.replace("\0", "\\0").encode(errors="backslashreplace")


@cache
def _version() -> int | None:
    try:
        return int(ctypes.CDLL(None).vramtrace_python_version())
    except (AttributeError, OSError, TypeError):  # The last two are for systems other than Linux.
        return None


@cache
def connect() -> Shim | None:
    if _version() == _VERSION:
        return Shim(ctypes.CDLL(None))
    if _version() is not None:
        warnings.warn(f"vramtrace: {why_inactive()}", RuntimeWarning, stacklevel=3)
    return None


def why_inactive() -> str:
    if _version() is None:
        return "this process was not started with `vramtrace run`"
    if _version() != _VERSION:
        return "the vramtrace command and the Python package are from different releases"
    return "recording is off or has stopped"
