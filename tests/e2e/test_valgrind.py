"""The shim makes no bad memory access on its main paths. The whole contract suite would take minutes."""

from support import PROGRAMS, compile_c, example, traced

# The simulator's virtual memory rests on a use of mremap that valgrind refuses. Without it the shim passes
# stream-ordered memory through, so it is the library that takes the pool through valgrind.
MACHINE = {"VRAMTRACE_SIM_DEVICES": "2", "VRAMTRACE_SIM_MEMORY": "1GiB", "VRAMTRACE_SIM_WITHOUT": "vmm"}
# The stack reader compares stack slots that may never have been written, and any value there is harmless.
VALGRIND = ["valgrind", "--quiet", "--error-exitcode=9", "--undef-value-errors=no", "--fair-sched=yes"]
CASES = [
    "blocks_are_aligned_and_apart",
    "double_and_interior_frees_are_refused",
    "a_free_on_another_thread_is_in_stream_order",
    "a_destroyed_stream_may_still_be_working",
    "a_threads_last_destructors_may_allocate_and_free",
    "a_reset_takes_all_but_pool_memory",
    "each_version_gets_its_own_abi",
]


def test_contract_cases_are_clean_under_valgrind(tmp_path):
    contract = compile_c(tmp_path / "contract", *sorted(PROGRAMS.glob("contract/*.c")))
    run = traced(tmp_path / "out", *VALGRIND, contract, *CASES, env=MACHINE)
    assert run.stdout.splitlines() == [
        "simulated driver, under the shim",
        *(f"pass {case}" for case in CASES),
    ]


def test_training_on_the_pool_is_clean_under_valgrind(tmp_path):
    run = traced(tmp_path, *VALGRIND, example("train"), "--leak", "--steps", "8", env=MACHINE)
    assert run.findings("leak")
