"""Suppression files, as people write and save them."""

import pickle

import pytest
from cli_support import MIB, one_line
from support import vramtrace


@pytest.fixture(scope="module")
def gate(tmp_path_factory):
    """Gates a leak at line 5 of a script that was started as `python ./train.py`."""
    folder = tmp_path_factory.mktemp("suppressions")
    frames = [{"filename": "/work/job/./train.py", "name": "{lambda()#1}", "line": 5}]
    trace = [{"action": "alloc", "addr": at * MIB, "size": MIB, "frames": frames} for at in range(1, 31)]
    blocks = [{"size": MIB, "state": "active_allocated", "frames": frames} for _ in trace]
    segments = [{"address": MIB, "total_size": 30 * MIB, "blocks": blocks}]
    (folder / "leak").write_bytes(pickle.dumps({"segments": segments, "device_traces": [trace]}))

    def gate(content, status):
        (folder / "known").write_bytes(content)
        flags = ["--fail-on-leak", "--suppressions", folder / "known"]
        return vramtrace("report", folder / "leak", *flags, status=status)

    return gate


@pytest.mark.parametrize(
    "line",
    [
        "site:./train.py:5",
        "site:../job/train.py:5",
        "stack:/work/job/train.py",
        "./train.py:5",
        "leak train.py:5\t#see: the wiki",
        "site:train.py:5  # bounded, says Zoë",
        "function:{lambda()#1} # known",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_an_entry_is_taken_as_it_is_typed(gate, line, encoding):
    report = gate(f"{line}\r\n".encode(encoding), status=0).stdout
    assert "IGNORED" in report and "unused" not in report


@pytest.mark.parametrize("entry", ["./train.py:50", "site:./other/train.py", "garbage ./train.py:5"])
def test_an_entry_for_something_else_suppresses_nothing(gate, entry):
    assert f"unused suppression: {entry}\n" in gate(f"{entry} # why".encode(), status=23).stdout


def test_a_pattern_in_another_encoding_is_refused_by_its_line(gate):
    said = one_line(gate("\nsite:entraîne.py".encode("cp1252"), status=2))
    assert "line 2" in said and "not UTF-8 or UTF-16" in said
