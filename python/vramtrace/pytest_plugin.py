"""Fails a test that retains memory: `vramtrace run -- pytest --vramtrace`."""

import gc
from collections.abc import Generator

import pytest
from _pytest.runner import runtestprotocol

from . import _shim

_MARKER = "vramtrace_allow"
_SPAN = pytest.StashKey[tuple[int, int]]()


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

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        start = self._shim.now()
        try:
            return (yield)
        finally:
            item.stash[_SPAN] = (start, self._shim.now())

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
        start, end = item.stash[_SPAN]
        if not sizes:
            return None
        if self._shim.still_live(start, end):
            gc.collect()
        elif marker is None:
            return None
        try:
            return self._shim.retained(start, end, str(sizes[0]))
        except ValueError as problem:
            return f"{_MARKER}: {problem}"
