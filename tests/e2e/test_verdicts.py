"""A verdict does not depend on a loop's place, name, neighbours or length."""

import json

import pytest
from support import ALARMS, PROGRAMS, PYTHON, report_of, traced, vramtrace
from verdict_programs import HEAD, OUTPUT_BYTES, VARIANTS, WORK, write

pytestmark = pytest.mark.xdist_group("verdicts")

# One leak takes every form. To save time, each other kind of work takes a quarter of them, in turn.
JOBS = [
    (work, variant)
    for turn, work in enumerate(WORK)
    for variant in (VARIANTS if work == "list" else list(VARIANTS)[turn % 4 :: 4])
]


@pytest.fixture(scope="module")
def processes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("verdicts")
    scripts = json.dumps([[str(write(folder, *job))] for job in JOBS])
    run = traced(folder / "captures", PYTHON, PROGRAMS / "fork_cases.py", input=scripts)
    children = [json.loads(line) for line in run.stdout.splitlines()]
    assert [child["status"] for child in children] == [0] * len(JOBS), run.stderr
    by_pid = {process["pid"]: process for process in report_of(run.folder)["processes"]}
    return {job: by_pid[child["pid"]] for job, child in zip(JOBS, children, strict=True)}


@pytest.mark.parametrize(("work", "variant"), JOBS)
def test_the_verdict_is_that_of_the_work(processes, work, variant):
    process, (verdict, *_) = processes[work, variant], WORK[work]
    piles = [finding for finding in process["findings"] if finding["verdict"] not in {"steady", "library"}]
    assert [pile["verdict"] for pile in piles] == [verdict] * bool(verdict)
    assert process["unexplained_bytes"] == 0
    # A loop in a `forward` that never runs backward could be over layers, and then the run is too short.
    assert process["judged"] or (work, variant) == ("cache", "forward")
    if verdict == "leak":
        assert process["steps"]["count"] == VARIANTS[variant].get("steps", 30)
        assert work == "graphs" or piles[0]["bytes_per_step"] == OUTPUT_BYTES


def test_what_was_gathered_passes_the_gate_and_shows_its_holder_and_its_share(tmp_path):
    run = traced(tmp_path / "captures", PYTHON, write(tmp_path, "used", "top"), flags=["--fail-on-leak"])
    (pile,) = run.findings("gathered")
    (device,) = run.report["processes"][0]["devices"]
    assert (pile["holder"], pile["bytes"]) == ("state.kept[*]", 30 * OUTPUT_BYTES)
    assert pile["share_of_peak"] == pytest.approx(pile["bytes"] / device["peak_live_bytes"])
    assert "GATHERED" in run.stderr and "of the peak" in run.stderr


def test_a_leak_says_when_the_device_will_be_full_and_a_crash_is_said_beside_it(tmp_path):
    script = write(tmp_path, "list", "top")
    script.write_text(script.read_text() + "raise ValueError\n")
    run = traced(tmp_path / "captures", PYTHON, script, status=1)
    ((leak,), (process,)) = run.findings("leak"), run.report["processes"]
    (device,) = process["devices"]
    room = device["total_bytes"] - device["peak_reserved_bytes"] - device["other_bytes"]
    assert leak["steps_until_full"] == room // OUTPUT_BYTES
    assert process["exit_status"] == 1 and "status 1" in vramtrace("report", run.folder).stdout


USES = {
    "by_backward": (
        None,
        "u, k = batch(), batch().requires_grad_()\nfor _ in range(30):\n    u = k * u\nu.sum().backward()",
    ),
    "only_its_description": (
        "leak",
        "for _ in range(30):\n    state.kept.append(update())\n    [t.is_same_size(t) for t in state.kept]",
    ),
    "ever_longer_episodes": (
        None,
        "for i in range(20):\n    kept = []\n    for _ in range(i + 4):\n        kept.append(update())\n"
        "    torch.stack(kept).sum()\n    del kept",
    ),
    "a_full_pool_that_is_overwritten": (
        None,
        "for i in range(60):\n    x = update()\n"
        "    if i < 30:\n        state.cache[i] = x.clone()\n"
        "    else:\n        state.cache[i - 30] = x.clone()",
    ),
    "refilled_with_more_and_unread": (
        "leak",
        "for i in range(30):\n    update()\n    state.kept.clear()\n"
        "    for _ in range(i + 4):\n        state.kept.append(batch())",
    ),
    "weights_that_are_resized": (
        None,
        "points = torch.nn.Parameter(batch())\nfor i in range(30):\n    net(points).sum().backward()\n"
        "    points = torch.nn.Parameter(torch.cat([points.detach(), batch()]))",
    ),
    "replaced_by_more": (
        "leak",
        "for i in range(30):\n    state.kept = [batch() for _ in range(i + 4)]\n    update()",
    ),
}


def test_a_pile_is_used_only_by_what_reads_its_data(tmp_path):
    for name, (_, body) in USES.items():
        (tmp_path / f"{name}.py").write_text(f"{HEAD}\n{body}\n")
    scripts = json.dumps([[str(tmp_path / f"{name}.py")] for name in USES])
    run = traced(tmp_path / "captures", PYTHON, PROGRAMS / "fork_cases.py", input=scripts)
    found = {process["pid"]: process["findings"] for process in report_of(run.folder)["processes"]}
    for (name, (verdict, _)), line in zip(USES.items(), run.stdout.splitlines(), strict=True):
        alarms = [it["verdict"] for it in found[json.loads(line)["pid"]] if it["verdict"] in ALARMS]
        assert alarms == [verdict] * bool(verdict), name


def test_a_model_leaks_if_it_gains_parts_that_it_stops_using(tmp_path):
    script = tmp_path / "heads.py"
    script.write_text(
        "import torch\n"
        "net = torch.nn.ModuleDict()\n"
        "for task in range(12):\n"
        "    net[str(task)] = torch.nn.Linear(64, 64).cuda()\n"
        "    net[str(task)](torch.randn(8, 64).cuda()).sum().backward()\n"
        "    net.zero_grad()\n"
    )
    (leak,) = traced(tmp_path / "captures", PYTHON, script).findings("leak")
    assert (leak["holder"], leak["sites"][0]["line"]) == ("net.parameters()", 4)


def test_what_no_step_reads_is_idle(tmp_path):
    script = write(tmp_path, "plain", "top")
    script.write_text(
        script.read_text().replace("class state:", "loaded = torch.ones(1 << 20).cuda()\nclass state:")
    )
    run = traced(tmp_path / "captures", PYTHON, script)
    assert [finding["holder"] for finding in run.findings() if finding["is_idle"]] == ["loaded"]
