"""The Rust library, alone and under the shim. The cases are in tests/programs/library."""

import json
import subprocess

import pytest
from support import ALARMS, PROGRAMS, ROOT, example, line_of, report_of, traced, vramtrace

OWNERS = PROGRAMS / "library/owners.rs"
DEVICES = {"VRAMTRACE_SIM_DEVICES": "2", "RUST_BACKTRACE": "0"}
BREACH = 86
PANIC = 101


@pytest.fixture(params=["alone", "under the shim"])
def run(request, tmp_path):
    def run(*cases, env=None, status=0):
        way = ["sim"] if request.param == "alone" else ["run", "--sim", "-o", "captures"]
        program = example("library_cases")
        return vramtrace(
            *way, "--", program, *cases, env={**DEVICES, **(env or {})}, status=status, cwd=tmp_path
        )

    return run


@pytest.mark.parametrize(
    "case",
    [
        "copies",
        "cublas",
        "statistics",
        "written_elsewhere",
        "first_written_elsewhere",
        "two_readers",
        "two_readers_then_a_writer",
        "two_kernels",
        "reader_then_a_kernel",
        "stream_dropped_first",
        "per_thread_streams",
        "second_context_handle",
        "error_pending_at_drop",
        "other_device",
        "graph",
        "one_stream_needs_no_event",
        "home_kernel_then_another_stream",
        "shared_during_a_launch",
        "half_shared_during_a_launch",
        "halves_on_two_streams",
        "lent_twice",
        "converted_while_in_use",
        "views",
        "lending",
        "host_memory",
        "driver_errors",
    ],
)
def test_buffers_work_in_cudarc_and_never_race(run, case):
    run(case)


def test_the_simulator_sees_the_race_that_a_buffer_prevents(run):
    assert "race" in run("plain_cudarc_forgets_a_reader", status=BREACH).stderr


@pytest.mark.parametrize("missing", ["vmm", "pools", "vmm,pools"])
def test_buffers_work_on_a_lesser_device(run, missing):
    run("copies", "two_readers", "must_release", "conversions", env={"VRAMTRACE_SIM_WITHOUT": missing})


def test_after_a_kernels_fault_a_cached_block_gives_the_error(run):
    done = run("after_a_fault", env={"VRAMTRACE_SIM_FAIL": "cuMemcpyDtoHAsync:0:1:700"})
    assert done.stdout == "the CUDA driver failed with CUDA_ERROR_ILLEGAL_ADDRESS\n"


def test_errors_name_their_cause(run):
    memory, file = run("errors").stdout.splitlines()
    assert memory == "cuda:0 is out of memory: 1.00 TiB asked for"
    assert file.startswith('cannot write "/dev/null/capture": Not a directory')


@pytest.mark.parametrize("guard", ["off", "on"])
def test_a_dump_names_each_block_by_scope_label_and_hand_over(run, tmp_path, guard):
    run("owners", env={"VRAMTRACE_GUARD": guard})
    (process,) = report_of(tmp_path / "dumped.vramtrace")["processes"]
    by_size = {finding["bytes"] >> 10: finding for finding in process["findings"]}
    holders = [by_size[size]["holder"] for size in range(1, 8)]
    assert holders == ["weights", "epoch", "epoch/eval/logits", "cache", None, "later", None]
    assert by_size[4]["sites"][0]["line"] == line_of(OWNERS, "// handed over")


def test_the_crate_may_be_built_from_another_folder_than_the_command(run, tmp_path):
    def lines(capture):
        (process,) = report_of(capture)["processes"]
        return [[site["line"] for site in finding["sites"]] for finding in process["findings"]]

    run("owners")
    here, moved = tmp_path / "dumped.vramtrace", tmp_path / "moved.vramtrace"
    # A path of the same length leaves the records whole.
    moved.write_bytes(here.read_bytes().replace(bytes(ROOT), b"/".ljust(len(bytes(ROOT)), b"x")))
    assert moved.read_bytes() != here.read_bytes() and lines(moved) == lines(here)


def test_a_scope_that_must_release_says_what_it_did_not(run):
    said = run("must_release").stdout
    assert said.startswith('scope "request" did not release 3.00 KiB in 2 block(s)')
    assert "request/decode/state" in said
    for marker in ["// first unreleased", "// second unreleased"]:
        assert f"owners.rs:{line_of(OWNERS, marker)}" in said


def test_two_marks_differ_by_line_and_owner(run):
    done = run("marks")
    grew, shrank = json.loads(done.stdout)["changes"]
    line = line_of(OWNERS, "// grows between marks")
    assert (grew["holder"], grew["bytes_after"], grew["site"]["line"]) == ("new", 8192, line)
    assert (shrank["holder"], shrank["bytes_before"], shrank["bytes_after"]) == ("old", 1024, 0)
    assert f"owners.rs:{line}" in done.stderr


def test_the_assertion_prints_the_report_and_never_passes_blindly(run):
    run("assert_clean")
    failure = run("assert_leaking", status=PANIC).stderr.partition("memory leaks\n")
    assert f"owners.rs:{line_of(OWNERS, 'vramtrace::assert_no_leaks')}" in failure[0]
    assert f"owners.rs:{line_of(OWNERS, '// asserted on')}" in failure[2] and "replay" in failure[2]
    assert "the run was too short" in run("assert_short", status=PANIC).stderr
    assert "not recording" in run("assert_leaking", env={"VRAMTRACE_RECORD": "off"}, status=PANIC).stderr


def test_a_buffer_becomes_a_slice_with_no_copy_where_there_are_hooks(run, request):
    assert run("conversions").stdout == ("false\n" if "alone" in request.node.name else "true\n")


def test_a_scope_for_each_request_gives_one_finding(run):
    (process,) = json.loads(run("leaking_requests").stdout)["processes"]
    (leak,) = process["findings"]
    assert (leak["verdict"], process["steps"]["count"]) == ("leak", 400)
    assert leak["bytes"] == 40 << 16
    assert leak["sites"][0]["line"] == line_of(OWNERS, "// a request's output")
    assert leak["stored_at"]["line"] == line_of(OWNERS, "sessions.extend")
    assert json.loads(run("requests").stdout)["processes"][0]["findings"] == []


def test_a_clone_is_placed_on_the_programs_line(run):
    (process,) = json.loads(run("kept_copies").stdout)["processes"]
    (leak,) = [finding for finding in process["findings"] if finding["verdict"] in ALARMS]
    assert leak["sites"][0]["line"] == line_of(PROGRAMS / "library/everyday.rs", "// the kept copy")


def test_a_scope_follows_its_future(run, tmp_path):
    run("futures")
    (process,) = report_of(tmp_path / "dumped.vramtrace")["processes"]
    assert {finding["holder"]: finding["bytes"] >> 10 for finding in process["findings"]} == {
        "server/request": 1 + 3,
        "server/request/decode/state": 2,
        "main": 4,
        "main/other": 5,
        "main/label": 6,
    }


def test_a_future_must_release_only_its_own_blocks(run):
    line = line_of(PROGRAMS / "library/futures.rs", "// kept by a task")
    assert f"futures.rs:{line}" in run("future_must_release").stdout


def test_no_check_passes_on_memory_that_it_cannot_see(run, request):
    diff, report, close = run("only_cudarc").stdout.splitlines()[:3]
    if "alone" in request.node.name:
        assert all(said.startswith("Err(vramtrace sees none") for said in [diff, report, close])
    else:
        assert (diff, report) == ("Ok(1024)", "Ok(())") and "did not release 1.00 KiB" in close


def test_a_shim_from_another_release_gets_one_line_and_no_check_passes(tmp_path):
    # Such a shim never replies.
    build = ["cc", "-shared", "-o", tmp_path / "shim.so", "-x", "c", "-"]
    subprocess.run(build, input="void vramtrace_library_v1(void) {}", text=True, check=True)
    program = [example("library_cases"), "copies", "only_cudarc"]
    done = vramtrace("sim", "--", *program, env={"LD_PRELOAD": str(tmp_path / "shim.so")})
    (line,) = done.stderr.splitlines()
    assert "from different releases" in line and done.stdout.count("Err(vramtrace is not recording") == 3


def test_with_recording_off_it_only_allocates(run):
    run("not_recording", env={"VRAMTRACE_RECORD": "off"})


def test_the_library_and_the_shim_give_one_report(tmp_path):
    run = traced(tmp_path, example("library_cases"), "beside_cudarc")
    expected = {
        ("serving/buffers", 4096, line_of(OWNERS, "// the library's leak")),
        ("serving", 1024, line_of(OWNERS, "// cudarc's leak")),
    }
    for report in [run.report, json.loads(run.stdout)]:
        (process,) = report["processes"]
        alarms = [finding for finding in process["findings"] if finding["verdict"] in ALARMS]
        assert {
            (leak["holder"], leak["bytes_per_step"], leak["sites"][0]["line"]) for leak in alarms
        } == expected
        assert process["devices"][0]["live_bytes"] == 60 * 5120
