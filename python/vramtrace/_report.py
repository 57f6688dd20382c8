"""The report that `vramtrace.report()` returns."""

import html
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True, repr=False)
class Report:
    """Print it, or leave it as a notebook cell's value."""

    #: False if the process is not being recorded, so that nothing is known about leaks.
    recorded: bool
    #: Whether `--fail-on-leak` would fail the run, given the threshold and the suppressions.
    has_leak: bool
    _text: str
    _json: str
    _page: str

    @classmethod
    def _of(cls, answer: dict[str, Any]) -> "Report":
        return cls(True, answer["has_leak"], answer["text"].rstrip(), answer["json"], answer["html"])

    @classmethod
    def _of_nothing(cls, reason: str) -> "Report":
        text = f"vramtrace: nothing was recorded, so nothing is known about leaks: {reason}"
        nothing = json.dumps({"format": 1, "simulated": False, "processes": []})
        return cls(False, False, text, nothing, f"<!doctype html><meta charset=utf-8><p>{html.escape(text)}")

    @property
    def findings(self) -> list[dict[str, Any]]:
        """The findings of the JSON report, alarms first."""
        return [finding for process in self.to_dict()["processes"] for finding in process["findings"]]

    def to_dict(self) -> dict[str, Any]:
        """What `vramtrace report --format json` gives."""
        report: dict[str, Any] = json.loads(self._json)
        return report

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the interactive page for a name that ends in `.html`, JSON for `.json`, or else the text."""
        formats = {".html": self._page, ".json": self._json}
        Path(path).write_text(formats.get(Path(path).suffix.lower(), self._text + "\n"), encoding="utf-8")

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        # MathJax leaves `pre` alone, so a dollar sign in a source line stays one.
        return f'<pre style="white-space: pre; overflow-x: auto">{html.escape(self._text)}</pre>'
