"""The holder walk and the PyTorch hooks."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from support import PROGRAMS, PYTHON, ROOT, line_of, traced, vramtrace

HERE = PROGRAMS / "holders"
PACKAGE = {"PYTHONPATH": str(ROOT / "python")}
ANSWER = re.compile(r"# holder: (?P<holder>.*?)(?: as (?P<role>\w+))?(?: also (?P<also>.*))?(?:  # noqa.*)?$")


def process_in(path):
    (process,) = json.loads(path.read_text())["processes"]
    assert not [note for note in process["notes"] if "failed" in note or "not one that" in note]
    return process


def findings_at(process, program, line):
    """The findings that have memory from a line, the one with most of it first."""

    def size(finding):
        return sum(s["bytes"] for s in finding["sites"] if (s["file"], s["line"]) == (str(program), line))

    return sorted(filter(size, process["findings"]), key=size, reverse=True)


def wrong_answers(program, process):
    lines = program.read_text().splitlines()
    answers = {number: found for number, line in enumerate(lines) if (found := ANSWER.search(line))}
    assert len(answers) > 5
    wrong = []
    for number, answer in answers.items():
        finding, *_ = findings_at(process, program, number) or [{}]
        expected = {"holder": answer["holder"]}
        if answer["role"]:
            expected["role"] = answer["role"]
        if answer["also"] or not (
            "autograd" in answer["holder"] or answer["role"] or "weight" in lines[number]
        ):
            expected["also_held_by"] = [answer["also"]] if answer["also"] else []
        found = {field: finding.get(field) for field in expected}
        if found != expected:
            wrong.append(f"line {number}: expected {expected}, found {found}")
    return wrong


@pytest.mark.parametrize(
    ("device", "flags"),
    [("cuda", []), ("cuda", ["--serve"]), ("cpu", ["--host"])],
    ids=["cuda", "serve", "host"],
)
def test_every_kind_of_holder_is_named(tmp_path, device, flags):
    program, report = HERE / "kinds.py", tmp_path / "report.json"
    traced(tmp_path / "out", PYTHON, program, device, report, flags=flags, env=PACKAGE)
    assert wrong_answers(program, process_in(report)) == []


@pytest.mark.parametrize("version", ["3.10", "3.11", "3.12", "3.13", "3.14", "3.15"])
def test_frames_are_read_on_each_python(tmp_path, version):
    python = subprocess.check_output([ROOT / "scripts/pythons", version], text=True).strip()
    program, report = HERE / "no_torch.py", tmp_path / "report.json"
    vramtrace("run", "--host", "-o", tmp_path / "out", "--", python, program, report, env=PACKAGE)
    process = process_in(report)
    assert process["facts"]["python"].startswith(version)
    assert wrong_answers(program, process) == []


def test_holders_are_named_where_process_vm_readv_is_refused(tmp_path):
    refuses = tmp_path / "refuses.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", refuses, HERE / "refuses_reads.c"], check=True)
    program, report = HERE / "no_torch.py", tmp_path / "report.json"
    env = {**PACKAGE, "LD_PRELOAD": str(refuses)}
    vramtrace("run", "--host", "-o", tmp_path / "out", "--", PYTHON, program, report, env=env)
    assert wrong_answers(program, process_in(report)) == []


def test_our_threads_do_not_keep_a_process_alive(tmp_path):
    program = HERE / "forks_in_thread.py"
    done = vramtrace("run", "--host", "-o", tmp_path, "--", PYTHON, program, env=PACKAGE)
    assert done.stdout.splitlines() == ["walked True", "child 0"]


def test_the_walk_springs_no_trap(tmp_path):
    program, report = HERE / "traps.py", tmp_path / "report.json"
    bare = json.loads(vramtrace("sim", "--", PYTHON, program, report, env=PACKAGE).stdout)
    walked = json.loads(traced(tmp_path / "out", PYTHON, program, report, env=PACKAGE).stdout)
    assert walked == bare
    assert bare.pop("memory") > 0
    assert bare == {
        "nodes made": 0,
        "allocated": 0,
        "lazy clone is lazy": True,
        "forward passes": 2,
        "local is freed": True,
        "collections": 0,
        "garbage left": 0,
        "count is kept": True,
        "collector is on": True,
        "collector stays off": True,
        "ran": [],
        "objects changed": False,
        "view was stale": True,
        "sprung": [],
    }
    # The walks did go through the traps.
    process = process_in(report)
    findings = process["findings"]
    holders = {holder for finding in findings for holder in [finding["holder"], *finding["also_held_by"]]}
    assert holders >= {
        "hostile.kept",
        "hostile_keys[*]",
        "hostile_dict['kept']",
        "hostile_list[*]",
        "hostile_tensor",
        "wrapper.inner",
        "sparse",
        "lazy",
        "hooked -> autograd graph",
    }


def test_every_holder_is_named_beside_a_huge_graph_and_heap(tmp_path):
    program, report = HERE / "crowded.py", tmp_path / "report.json"
    traced(tmp_path / "out", PYTHON, program, report, env=PACKAGE)
    process = process_in(report)
    assert not [note for note in process["notes"] if "partial" in note]
    assert wrong_answers(program, process) == []


def test_keys_that_are_data_stay_out_of_reports_and_captures(tmp_path):
    program, report, token = HERE / "tokens.py", tmp_path / "report.json", "hf_QwErTyUiOpAsDfGhJkL"
    run = traced(tmp_path / "out", PYTHON, program, report, env={**PACKAGE, "TOKEN": token})
    assert wrong_answers(program, process_in(report)) == []
    written = [
        report.read_bytes(),
        run.stderr.encode(),
        *(path.read_bytes() for path in run.folder.iterdir()),
    ]
    assert len(written) > 2 and not [text for text in written if token.encode() in text]


def test_running_out_of_memory_names_the_variable_that_filled_the_device(tmp_path):
    run = traced(tmp_path, PYTHON, HERE / "runs_out_in_loss.py", env={"VRAMTRACE_SIM_MEMORY": "1536MiB"})
    (shortage,) = run.report["processes"][0]["out_of_memory"]
    largest = shortage["holders"][0]
    assert (largest["holder"], largest["bytes"] >> 20) == ("loss_of(): lattice", 732 + 94)


def test_backward_threads_forks_and_running_out_of_memory(tmp_path):
    program, report = HERE / "lifecycle.py", tmp_path / "report.json"
    served, env = tmp_path / "served.json", {**PACKAGE, "VRAMTRACE_SIM_MEMORY": "1GiB"}
    run = traced(tmp_path / "out", PYTHON, program, report, served, env=env)
    assert run.stdout.splitlines() == [
        "from backward",
        "Trying to backward through the graph a seco",
        "recorded in backward True",
        "child 0",
        "out of memory",
    ]
    process = process_in(report)
    assert process["facts"]["torch"].startswith("2.") and int(process["facts"]["torch threads"]) > 0
    (gradient,) = findings_at(process, program, line_of(program, "# the call of backward"))
    assert (gradient["holder"], gradient["role"]) == ("main(): weight.grad", "gradient")
    made_by = gradient["sites"][0]["backward"]
    assert (made_by["operator"], made_by["line"]) == ("MulBackward0", line_of(program, "# the forward line"))

    (parent,) = [each for each in run.report["processes"] if each["pid"] == process["pid"]]
    worker, *_ = findings_at(process_in(served), program, line_of(program, "# the worker's leak"))
    assert worker["holder"] == "serve(): replies[*]"
    assert "main(): hoard[*]" in json.dumps(parent["out_of_memory"])


def test_a_gradient_that_is_being_cleared_is_not_read(tmp_path):
    run = traced(tmp_path, PYTHON, HERE / "clears_gradient.py", env=PACKAGE)
    assert run.stdout.splitlines() == 3 * ["['other', 'other.grad', 'weight']"]


def test_walks_among_threads_that_change_everything(tmp_path):
    # Freed memory is overwritten at once, so that reading it does not go unnoticed.
    poison = {"MALLOC_PERTURB_": "165", "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
    run = traced(tmp_path, PYTHON, HERE / "racing.py", "10", env={**PACKAGE, **poison})
    assert run.stdout == "all ended after 10 walks\n"


def test_threads_that_train_convert_swap_and_drop_do_as_they_do_bare(tmp_path):
    bare = json.loads(vramtrace("sim", "--", PYTHON, HERE / "threads.py", env=PACKAGE).stdout)
    walked = json.loads(traced(tmp_path, PYTHON, HERE / "threads.py", env=PACKAGE).stdout)
    assert walked["same"] == bare["same"]
    assert (bare["same"]["finalised on"], bare["same"]["outlived"]) == (["drop"], 0)
    assert walked["walks"] >= 2 and walked["missed"] == 0


@pytest.mark.parametrize(
    ("program", "output", "holder"),
    [
        ("worker_oom.py", "finished, peak 12.1 GiB\n", "job(): net.parameters()"),
        ("finalizer_lock_hang.py", "finalised on the worker\n", "serve(): _request.cache"),
    ],
)
def test_a_healthy_worker_thread_runs_as_it_does_bare(tmp_path, program, output, holder):
    env = {"VRAMTRACE_SIM_MEMORY": "16GiB"}
    assert vramtrace("sim", "--", PYTHON, HERE / program, env=env).stdout == output
    run = traced(tmp_path, PYTHON, HERE / program, env=env)
    assert run.stdout == output
    assert holder in [finding["holder"] for finding in run.findings()]


def test_graphs_are_left_alone_if_the_backward_hook_is_not_bound(tmp_path):
    """Renaming the symbol in a copy of the shim is the same to it as PyTorch's renaming its own."""
    preloaded = vramtrace("run", "--sim", "-o", tmp_path, "--", "sh", "-c", "echo $LD_PRELOAD").stdout
    libraries = re.split("[: ]", preloaded.strip())
    (shim,) = [Path(library) for library in libraries if "preload" in Path(library).name]
    renamed = tmp_path / shim.name
    renamed.write_bytes(shim.read_bytes().replace(b"17evaluate_function", b"17evaluate_functioN"))
    preload = ":".join(libraries).replace(str(shim), str(renamed))
    program = ["env", f"LD_PRELOAD={preload}", PYTHON, HERE / "racing.py", "5"]
    run = traced(tmp_path / "out", *program, env=PACKAGE)
    assert run.stdout == "all ended after 5 walks\n"
    assert run.stderr.count("vramtrace: this PyTorch is not one that vramtrace knows: autograd graphs") == 1
    assert "autograd graph" not in json.dumps([finding["holder"] for finding in run.findings()])


def test_walks_leave_little_in_malloc(tmp_path):
    run = traced(tmp_path, PYTHON, HERE / "malloc_keeps.py", env=PACKAGE)
    assert int(run.stdout) < 10


def test_an_unknown_pytorch_gets_a_warning_and_a_poorer_report(tmp_path):
    program = (
        "import sys, types, vramtrace\n"
        "sys.modules['torch'] = types.ModuleType('torch'); sys.modules['torch'].Tensor = object\n"
        "kept = bytearray(24 << 20)\n"
        "print('kept' in [finding['holder'] for finding in vramtrace.report().findings])"
    )
    done = vramtrace("run", "--host", "-o", tmp_path, "--", PYTHON, "-c", program, env=PACKAGE)
    assert done.stdout == "True\n"
    assert "this PyTorch is not one that vramtrace knows" in done.stderr
