"""Fails a test that retains memory: `vramtrace run -- pytest --vramtrace`.

Every pytest in the environment imports this, wanted or not, so it uses nothing that pytest 6 lacks.
"""

from __future__ import annotations

import gc
from collections.abc import Generator

import pytest
from _pytest.runner import runtestprotocol

from . import _shim

_MARKER = "vramtrace_allow"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("vramtrace").addoption(
        "--vramtrace",
        action="store_true",
        help="fail each test that retains GPU memory; start pytest with `vramtrace run -- pytest`",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", f"{_MARKER}(size): let this test retain up to a size such as '2MiB'; with none, any amount"
    )
    if not config.getoption("vramtrace"):
        return
    shim = _shim.connect()
    if shim is None or not shim.is_recording():
        raise pytest.UsageError(f"--vramtrace cannot check memory: {_shim.why_inactive()}")
    try:
        # An empty span, so that a bad suppressions file stops the run before any test.
        shim.retained(0, 0, "0")
    except ValueError as problem:
        raise pytest.UsageError(str(problem)) from None
    config.pluginmanager.register(_Checker(shim), "vramtrace-checker")


class _Checker:
    def __init__(self, shim: _shim.Shim) -> None:
        self._shim = shim
        # When the latest test's body began and ended.
        self._span = (0, 0)

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None, object, None]:
        start = self._shim.now()
        yield
        self._span = (start, self._shim.now())

    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool:
        """Holds the reports back, since fixtures keep what the test put in them until they are torn down."""
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        reports = runtestprotocol(item, log=False, nextitem=nextitem)
        for report in reports:
            # A failure's traceback holds the test's variables.
            if report.when == "call" and all(each.passed for each in reports):
                if problem := self._problem(item):
                    report.outcome, report.longrepr = "failed", problem
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    def _problem(self, item: pytest.Item) -> str | None:
        if not self._shim.is_recording():
            return f"vramtrace cannot check memory: {_shim.why_inactive()}"
        marker = item.get_closest_marker(_MARKER)
        sizes = [*marker.args, *marker.kwargs.values()] if marker else ["0"]
        if not sizes:  # A bare marker allows any amount.
            return None
        if self._shim.still_live(*self._span):
            gc.collect()
        elif marker is None:  # A marker's size is checked even if nothing is live.
            return None
        try:
            return self._shim.retained(*self._span, str(sizes[0]))
        except ValueError as problem:
            return f"{_MARKER}: {problem}"
