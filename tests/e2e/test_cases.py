"""Every device case in tests/cases: the right answer, no alarm once fixed, and a program left unchanged."""

import importlib.util
import json
from types import SimpleNamespace

import pytest
from support import PROGRAMS, PYTHON, ROOT, report_of, vramtrace

pytestmark = pytest.mark.xdist_group("cases")

FOLDER = ROOT / "tests/cases"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
CASES = {name: case for name, case in EXPECTED.items() if "--host" not in case.get("flags", [])}
FIXABLE = [name for name, case in CASES.items() if case["findings"]]
# With its cache switched off, PyTorch counts nothing.
COUNTED = [name for name in CASES if name != "cache_switched_off"]
SERVED = ["hook_outputs", "create_graph_cycle", "wipe_memory", "checkpoint_kept", "healthy_warmup"]
OPTIONS = SimpleNamespace(holders=True, real=False)

spec = importlib.util.spec_from_file_location("check", FOLDER / "check.py")
check = importlib.util.module_from_spec(spec)
spec.loader.exec_module(check)


def script(name):
    return FOLDER / f"{name}.py"


def has_heavy_imports(job):
    return any(name in script(job[0]).read_text() for name in ("lightning", "transformers", "torchvision"))


def run_all(launcher, jobs, folder=None):
    """Each job is a case's name and arguments. Heavy imports come last, as they slow every later fork."""
    jobs = sorted(jobs, key=has_heavy_imports)
    arguments = json.dumps([[str(script(name)), *rest] for name, *rest in jobs])
    done = vramtrace(*launcher, "--", PYTHON, PROGRAMS / "fork_cases.py", input=arguments)
    runs = {}
    for job, line in zip(jobs, done.stdout.splitlines(), strict=True):
        run = runs[job] = SimpleNamespace(**json.loads(line))
        assert run.status == 0, f"{job}\n{done.stderr}"
        if folder:
            (run.capture,) = folder.glob(f"*-{run.pid}-*.vramtrace")
    return runs


def process_of(run):
    (process,) = report_of(run.capture)["processes"]
    return process


def text_of(run, *flags):
    return vramtrace("report", run.capture, *flags).stdout


@pytest.fixture(scope="module")
def traced(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cases")
    jobs = [(name,) for name in CASES] + [(name, "--fixed") for name in FIXABLE]
    return run_all(["run", "--sim", "-o", folder], jobs, folder)


@pytest.fixture(scope="module")
def untraced():
    return run_all(["sim"], [(name,) for name in COUNTED])


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    return run_all(["run", "--sim", "--serve", "-o", folder], [(name,) for name in SERVED], folder)


@pytest.mark.parametrize("name", CASES)
def test_the_answer_is_right(traced, name):
    process = process_of(traced[name,])
    assert check.faults_as_written(CASES[name], process["findings"], script(name), OPTIONS) == []
    assert process["judged"] == CASES[name].get("judged", True)


@pytest.mark.parametrize("name", FIXABLE)
def test_the_fixed_program_raises_no_alarm(traced, name):
    process = process_of(traced[name, "--fixed"])
    assert process["judged"]
    assert check.faults_when_fixed(CASES[name], process["findings"], script(name)) == []


@pytest.mark.parametrize("name", COUNTED)
def test_memory_allocated_is_our_live_bytes_and_is_the_same_without_us(traced, untraced, name):
    theirs, ours = zip(*traced[name,].steps, strict=True)
    assert max(theirs) > 0
    assert ours == theirs
    assert tuple(allocated for allocated, _ in untraced[name,].steps) == theirs


@pytest.mark.parametrize("name", COUNTED)
def test_now_is_memory_allocated_after_the_last_line_and_adds_up(traced, name):
    now, (allocated, _) = process_of(traced[name,])["now"], traced[name,].steps[-1]
    assert now["devices"][0]["live_bytes"] == allocated <= now["devices"][0]["reserved_bytes"]
    assert sum(finding["bytes"] for finding in now["findings"] if finding["memory"] == "device") == allocated


@pytest.mark.parametrize("name", SERVED)
def test_the_answer_is_the_same_when_our_pool_serves_the_tensors(served, name):
    findings = process_of(served[name,])["findings"]
    assert check.faults_as_written(CASES[name], findings, script(name), OPTIONS) == []


@pytest.mark.parametrize("name", CASES)
def test_every_byte_is_accounted_for_on_one_screen(traced, name):
    process = process_of(traced[name,])
    (device,) = process["devices"]
    live = [f for f in process["findings"] if f["memory"] == "device" and f["verdict"] != "fragmentation"]
    live = [finding for finding in live if not finding["is_apart"]]
    assert sum(finding["bytes"] for finding in live) == device["live_bytes"]
    assert all(sum(site["bytes"] for site in f["sites"]) == f["bytes"] for f in process["findings"])
    assert (
        device["live_bytes"] + device["cached_bytes"] + device["not_reusable_bytes"]
        == device["reserved_bytes"]
    )
    assert device["other_bytes"] > 0
    at_peak = sum(site["bytes"] for site in device["peak_sites"])
    assert device["peak_live_bytes"] * 63 / 64 <= at_peak <= device["peak_live_bytes"]
    assert len(text_of(traced[name,]).splitlines()) <= 40


def test_the_first_lines_give_the_line_the_growth_and_the_holder(traced):
    title, _, verdict, allocated, *rest = text_of(traced["average_meter",]).splitlines()
    assert "average_meter.py:31" in title and "simulated GPU" in title
    assert verdict.startswith("LEAK") and "6.76 MiB a step" in verdict
    assert allocated.endswith("average_meter.py:32   loss = net(images).mean()")
    stored, held, *_ = [line for line in rest if not line.lstrip().startswith(("from ", "in "))]
    assert stored.endswith("average_meter.py:21   self.total = self.total + value")
    assert held.startswith("  held by    meter.total")


def test_the_simulators_own_arithmetic_is_not_taken_for_growth_of_the_host(traced):
    assert "resident host memory" not in text_of(traced["average_meter",])


def test_an_embedding_costs_four_times_its_size(traced):
    assert "costs four times its size: weight, gradient, two Adam buffers" in text_of(
        traced["embedding_state",]
    )
    process = process_of(traced["embedding_state",])
    assert process["parameters"][0]["parameter"].endswith("table.weight")
    assert {"parameter", "gradient", "optimizer_state"} <= {
        finding["role"] for finding in process["findings"]
    }


def test_memory_from_backward_names_its_forward_line_and_operator(traced):
    findings = process_of(traced["embedding_state",])["findings"]
    site = next(finding for finding in findings if finding["role"] == "gradient")["sites"][0]
    assert site["source"] == "loss.backward()"
    assert (site["backward"]["line"], site["backward"]["operator"]) == (23, "EmbeddingBackward0")


def test_a_run_too_short_to_judge_says_so(traced):
    text = text_of(traced["healthy_single_pass",])
    assert "too short to judge" in text and "no leak" not in text


def test_a_diff_shows_what_the_bug_adds(traced):
    text = vramtrace(
        "diff", traced["hook_outputs", "--fixed"].capture, traced["hook_outputs",].capture
    ).stdout
    grew, allocated, held = text.splitlines()[2:5]
    assert grew.startswith("GREW     +22.5 MiB")
    assert "hook_outputs.py:35" in allocated and "probe.seen" in held
