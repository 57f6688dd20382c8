"""What holds memory now, and whose code a line is."""

import pickle

import pytest
from support import ALARMS, PROGRAMS, PYTHON, traced, vramtrace

HERE = PROGRAMS / "remedies"
LOOP = """import torch
kept = []
def main():
    for step in range(20):
        scratch = torch.zeros(1 << 18, device="cuda")
        scratch += 1
        kept.append(torch.ones(1 << 18, device="cuda"))
"""
STORE = 'kept.append(torch.ones(1 << 18, device="cuda"))'


def test_a_model_that_outlived_its_name_is_said_to_and_its_keepers_are_all_that_must_go(tmp_path):
    run = traced(tmp_path / "kept", PYTHON, HERE / "deleted_model.py")
    now = run.report["processes"][0]["now"]
    assert now["devices"][0]["live_bytes"] == float(run.stdout.split()[1]) * 2**20
    kept_by = "of a deleted ResNet and its Adam state are still kept by scheduler and loss; both must go"
    assert now["summary"].endswith(kept_by) and kept_by in run.stderr
    assert not [
        f["holder"] for f in now["findings"] if (f["holder"] or "").startswith(("model", "optimizer"))
    ]

    vramtrace("report", run.folder, "-o", tmp_path / "now.pickle")
    segments = pickle.loads((tmp_path / "now.pickle").read_bytes())["segments"]
    for figure, key in [("live_bytes", "allocated_size"), ("reserved_bytes", "total_size")]:
        assert sum(segment[key] for segment in segments) == now["devices"][0][figure]
    holders = {block.get("user_metadata", "") for segment in segments for block in segment["blocks"]}
    assert "scheduler.optimizer.state[*]" in " ".join(holders)
    assert not [holder for holder in holders if holder.startswith(("model", "optimizer"))]

    fixed = traced(tmp_path / "fixed", PYTHON, HERE / "deleted_model.py", "--fixed")
    now = fixed.report["processes"][0]["now"]
    assert now["summary"] is None and {finding["verdict"] for finding in now["findings"]} == {"library"}
    assert "NOW      17.2 MiB live on cuda:0 when the program's last line had run" in fixed.stderr


@pytest.mark.parametrize(
    ("script", "env", "is_own"),
    [
        ("sys.exit(main())", {}, True),
        ("main()", {}, False),
        ("main()", {"VRAMTRACE_USER_PACKAGES": "other, my-project"}, True),
    ],
    ids=["console script", "a library", "named"],
)
def test_an_installed_project_gets_its_own_lines(tmp_path, script, env, is_own):
    packages = tmp_path / "site-packages"
    (packages / "my_project").mkdir(parents=True)
    (packages / "my_project/loop.py").write_text(LOOP)
    (tmp_path / "start.py").write_text(f"import sys\nfrom my_project.loop import main\n{script}\n")
    run = traced(tmp_path / "out", PYTHON, tmp_path / "start.py", env={**env, "PYTHONPATH": str(packages)})
    (leak,) = run.findings(*ALARMS)
    assert (leak["holder"], leak["sites"][0]["source"]) == (
        "my_project.loop.kept[*]",
        STORE if is_own else script,
    )
    assert (leak["stored_at"] or {}).get("line") == (7 if is_own else None)
    assert ("belongs to a library" in leak["advice"]) != is_own


@pytest.mark.parametrize("is_early", [False, True], ids=["after the loop", "before it"])
def test_a_file_that_is_edited_during_the_run_is_never_quoted_wrongly(tmp_path, is_early):
    (tmp_path / "job.py").write_text(LOOP)
    edit = f"open(job.__file__, 'w').write('# a note\\n' * 2 + {LOOP!r})"
    # Asking for a report makes sure that the file has been read by then.
    work = "job.main(); import ctypes; ctypes.CDLL(None).vramtrace_python_report()"
    (tmp_path / "start.py").write_text(
        "\n".join(["import job", *([edit, work] if is_early else [work, edit])])
    )
    run = traced(tmp_path / "out", PYTHON, tmp_path / "start.py")
    (leak,) = run.findings(*ALARMS)
    assert (leak["sites"][0]["line"], leak["sites"][0]["source"]) == (7, None if is_early else STORE)
    assert ("job.py was changed after the program started" in run.stderr) == is_early
