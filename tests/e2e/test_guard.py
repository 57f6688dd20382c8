"""Guard mode, with kernels that really commit each fault. The cases are in tests/programs/library."""

import json

import pytest
from support import ALARMS, PROGRAMS, PYTHON, Run, compile_c, example, line_of, traced, vramtrace

SOURCE = PROGRAMS / "library/guard.rs"
DEVICES = {"VRAMTRACE_SIM_DEVICES": "2", "VRAMTRACE_SIM_MEMORY": "1GiB"}


def under_shim(folder, *cases):
    return traced(folder, example("library_cases"), *cases, flags=["--guard"], env=DEVICES)


def alone(folder, *cases, status=0):
    env = {**DEVICES, "VRAMTRACE_OUTPUT": str(folder)}
    done = vramtrace("sim", "--", example("library_cases"), "enable_guard", *cases, env=env, status=status)
    return Run(done.stdout, done.stderr, folder)


def enabled_under_shim(folder, *cases):
    return traced(folder, example("library_cases"), "enable_guard", *cases, env=DEVICES)


def faults(report):
    def line(site):
        return site and site["line"]

    (process,) = report["processes"]
    found = process["misuse"]
    return sorted(
        (m["fault"], m["bytes"], m["offset"], line(m["allocated"]), line(m["freed"])) for m in found
    )


def lines(name):
    return line_of(SOURCE, f"// {name} allocated"), line_of(SOURCE, f"// {name} freed")


FAULTS = [
    ("overrun", 1001, 1001, *lines("overrun")),
    ("underrun", 2048, -3, *lines("underrun")),
    ("write_after_free", 3 << 20, 2_500_001, *lines("write_after_free")),
]


@pytest.mark.parametrize("way", [alone, under_shim, enabled_under_shim])
def test_each_fault_is_reported_by_exit_with_its_offset_and_both_stacks(tmp_path, way):
    run = way(tmp_path, "faults")
    assert faults(run.report) == FAULTS
    assert "a write after free at offset 2500001" in run.stderr


def test_a_report_finds_them_while_the_program_runs_and_none_is_told_twice(tmp_path):
    run = alone(tmp_path, "faults", "print_report")
    assert faults(json.loads(run.stdout)) == faults(run.report) == FAULTS


def test_the_assertion_fails_on_a_fault(tmp_path):
    said = alone(tmp_path, "faults", "assert_sound", status=101).stderr
    assert "memory was misused" in said and all(f"guard.rs:{line}" in said for line in lines("overrun"))


def test_a_fault_fails_the_gate(tmp_path):
    env = {**DEVICES, "VRAMTRACE_FAIL_ON_LEAK": "on"}
    program = example("library_cases"), "enable_guard", "faults"
    for done in (
        vramtrace("sim", "--", *program, env=env, status=23),
        traced(tmp_path, *program, env=env, status=23),
    ):
        assert "--fail-on-leak cannot pass, as guard mode found a bad write" in done.stderr


def test_an_overrun_of_a_live_block_is_found_once(tmp_path):
    found = faults(alone(tmp_path, "fault_in_a_live_block").report)
    assert found == [("overrun", 4096, 4607, line_of(SOURCE, "// kept allocated"), None)]


def test_the_quarantine_is_bounded_and_checks_what_leaves_it(tmp_path):
    assert [fault[:3] for fault in faults(alone(tmp_path, "fault_then_churn").report)] == [
        ("write_after_free", 512, 40)
    ]


def test_the_drivers_own_calls_are_guarded(tmp_path):
    assert faults(under_shim(tmp_path, "driver_faults").report) == [
        ("double_free", 400, 0, *lines("twice")),
        ("overrun", 100, 100, *lines("slice")),
        ("overrun", 200, 207, *lines("whole")),
        ("overrun", 500, 500, *lines("mixed")),
        ("write_after_free", 300, 12, *lines("stale")),
    ]


@pytest.mark.parametrize("way", [alone, under_shim])
@pytest.mark.parametrize(
    "cases", ["poison edges copies cublas must_release graph", "quarantine_gives_way", "threads_and_sweeps"]
)
def test_clean_programs_raise_nothing(tmp_path, way, cases):
    run = way(tmp_path, *cases.split())
    assert faults(run.report) == [] and "guard mode could not" not in run.stderr


def test_guarded_driver_memory_can_be_exported_and_freed_in_any_way(tmp_path):
    run = under_shim(tmp_path, "driver_clean")
    assert (
        faults(run.report) == [] and run.findings(*ALARMS) == [] and "guard mode could not" not in run.stderr
    )


def test_the_contract_holds_where_guards_could_break_it(tmp_path):
    """Most of the other cases also count on a freed block being reused at once."""
    cases = [
        "a_destroyed_context_takes_all_but_pool_memory",
        "a_reset_takes_all_but_pool_memory",
        "only_the_last_release_ends_the_primary_context",
        "a_pool_of_the_programs_own_is_used",
        "either_free_takes_either_kind_of_block",
        "a_threads_last_destructors_may_allocate_and_free",
    ]
    contract = compile_c(tmp_path / "contract", *sorted(PROGRAMS.glob("contract/*.c")))
    run = traced(tmp_path / "out", contract, *cases, flags=["--guard"], env=DEVICES)
    assert {line for line in run.stdout.splitlines() if line.startswith("pass ")} == {
        f"pass {c}" for c in cases
    }
    # One case frees a block that died with its context, on purpose.
    assert {m["fault"] for process in run.report["processes"] for m in process["misuse"]} <= {"double_free"}


def test_training_is_unchanged_and_its_leak_keeps_its_size(tmp_path):
    program = [example("train_cudarc"), "--leak", "--steps", 40]
    run = traced(tmp_path, *program, flags=["--guard"])
    assert run.stdout == vramtrace("sim", "--", *program).stdout
    assert faults(run.report) == [] and [leak["bytes_per_step"] for leak in run.findings(*ALARMS)] == [12288]


def test_pytorch_is_guarded_when_served(tmp_path):
    program = PROGRAMS / "torch_overrun.py"
    run = traced(tmp_path, PYTHON, program, "--overrun", flags=["--guard", "--serve"])
    assert faults(run.report) == [
        ("overrun", 1024, 1024, line_of(program, "# allocated"), line_of(program, "# freed"))
    ]


def test_pytorch_is_told_to_use_serve(tmp_path):
    run = traced(tmp_path, PYTHON, PROGRAMS / "torch_overrun.py", flags=["--guard"])
    assert "without --serve" in run.stderr and faults(run.report) == []
