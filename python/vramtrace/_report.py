"""The report that `vramtrace.report()` returns."""

import html
import json
import os
from pathlib import Path
from typing import Any, final


@final
class Report:
    """What `vramtrace.report()` found. Print it, or leave it as a notebook cell's value."""

    def __init__(self, *, _answer: dict[str, Any], _recorded: bool) -> None:
        """Not for users: only `vramtrace.report()` makes one."""
        self._recorded = _recorded
        self._has_leak: bool = _answer["has_leak"]
        self._text: str = _answer["text"].rstrip()
        self._json: str = _answer["json"]
        self._page: str = _answer["html"]

    @property
    def recorded(self) -> bool:
        """False if the process is not being recorded, so that nothing is known about leaks."""
        return self._recorded

    @property
    def has_leak(self) -> bool:
        """Whether `--fail-on-leak` would find a leak, given the threshold and the suppressions."""
        return self._has_leak

    @property
    def now(self) -> dict[str, Any] | None:
        """What was live when the report was asked for, as `now` in the JSON report."""
        return next((process["now"] for process in self.to_dict()["processes"]), None)

    @property
    def findings(self) -> list[dict[str, Any]]:
        """The findings of the JSON report, alarms first. They are of the last completed step."""
        return [finding for process in self.to_dict()["processes"] for finding in process["findings"]]

    def to_dict(self) -> dict[str, Any]:
        """What `vramtrace report --format json` gives."""
        report: dict[str, Any] = json.loads(self._json)
        return report

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the interactive page for `.html` or `.htm`, JSON for `.json`, or else the text.

        Reports quote source code, so a new file is readable by its owner only.
        """
        formats = {".html": self._page, ".htm": self._page, ".json": self._json}
        with open(path, "w", encoding="utf-8", opener=_open_privately) as file:
            file.write(formats.get(Path(path).suffix.lower(), self._text + "\n"))

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        # MathJax leaves `pre` alone, so a dollar sign in a source line stays one.
        return f'<pre style="white-space: pre; overflow-x: auto">{html.escape(self._text)}</pre>'


def report_of_nothing(reason: str) -> Report:
    text = f"vramtrace: nothing was recorded, so nothing is known about leaks: {reason}"
    nothing = {
        "format": 1,
        "simulated": False,
        "processes": [],
        "groups": [],
        "resident_bytes": None,
        "leak_threshold": 0,
        "unused_suppressions": [],
    }
    page = f"<!doctype html><meta charset=utf-8><p>{html.escape(text)}"
    answer = {"has_leak": False, "text": text, "json": json.dumps(nothing), "html": page}
    return Report(_answer=answer, _recorded=False)


def _open_privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
