"""The shim makes no bad memory access while it serves the contract suite."""

from support import PROGRAMS, compile_c, traced, vramtrace

MACHINE = {"VRAMTRACE_SIM_DEVICES": "2", "VRAMTRACE_SIM_MEMORY": "1GiB"}
# The stack reader compares stack slots that may never have been written, and any value there is harmless.
VALGRIND = ["valgrind", "--quiet", "--error-exitcode=9", "--undef-value-errors=no", "--fair-sched=yes"]
# These wait on other threads or processes, and valgrind runs one thread at a time.
TOO_SLOW = ("sixteen_threads", "a_capture_may_begin", "fork", "ipc")


def test_the_contract_suite_is_clean_under_valgrind(tmp_path):
    contract = compile_c(tmp_path / "contract", *sorted(PROGRAMS.glob("contract/*.c")))
    listed = vramtrace("sim", "--", contract, "--list").stdout.split()
    cases = [case for case in listed if not any(word in case for word in TOO_SLOW)]
    run = traced(tmp_path / "out", *VALGRIND, contract, *cases, env=MACHINE)
    first, *lines = run.stdout.splitlines()
    assert first == "simulated driver, under the shim"
    assert [line for line in lines if not line.startswith("seen ")] == [f"pass {case}" for case in cases]
