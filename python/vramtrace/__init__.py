"""Tell vramtrace about your program, and read its report from inside.

Nothing here is needed to use `vramtrace run`, and nothing here does any harm without it: `step`, `scope` and
`mark` then do nothing, and `report` says that nothing was recorded.

Later releases keep the names in `__all__`. Any other name may change.
"""

from . import _report, _shim
from ._report import Report
from ._scope import scope

__all__ = ["Report", "is_active", "mark", "report", "scope", "step"]


def is_active() -> bool:
    """Whether this process runs under vramtrace and is being recorded."""
    shim = _shim.connect()
    return shim is not None and shim.is_recording()


def step() -> None:
    """Marks the end of a step, so that growth is given for each step.

    Without it a step is one pass of the outermost loop that allocates, which is usually the same.
    """
    if shim := _shim.connect():
        shim.step()


def mark(name: str) -> None:
    """Notes what is live now, for `vramtrace diff`."""
    encoded = _shim.encode(name)
    if shim := _shim.connect():
        shim.mark(encoded)


def report() -> Report:
    """Says what is live now and who holds it, and judges this process as of its last completed step.

    Raises `ValueError` if the file that `VRAMTRACE_SUPPRESSIONS` names cannot be used.
    """
    shim = _shim.connect()
    if shim is None or not shim.is_recording():
        return _report.report_of_nothing(_shim.why_inactive())
    return Report(_answer=shim.report(), _recorded=True)
