"""The code that is written for aarch64, under qemu. Run it with scripts/aarch64-check.

qemu is slow and cannot map one range twice, which the simulator's shared handles need. So this is a small
part of the end-to-end tests.
"""

import subprocess

import test_contract
import test_host
from support import PROGRAMS, compile_c, traced


def test_a_device_leak_and_a_bad_free_are_traced_to_their_lines(tmp_path):
    program = compile_c(tmp_path / "program", test_contract.SOURCE)
    test_contract.test_a_leak_is_one_site_however_its_blocks_were_served(program, tmp_path / "leak", {})
    test_contract.test_a_bad_free_is_reported_with_both_stacks(program, tmp_path / "misuse")


def test_the_look_up_hooks_and_fork_keep_the_contract(tmp_path):
    contract = compile_c(tmp_path / "contract", *sorted(PROGRAMS.glob("contract/*.c")), flags=["-O0"])
    cases = [
        "a_block_from_one_route_is_freed_by_another",
        "each_version_gets_its_own_abi",
        "other_look_ups_are_left_alone",
        "a_forked_child_gets_errors_and_not_the_parents_memory",
        "a_free_on_another_thread_is_in_stream_order",
    ]
    lines = traced(tmp_path / "out", contract, *cases, env=test_contract.MACHINE).stdout.splitlines()
    assert lines == ["simulated driver, under the shim", *(f"pass {case}" for case in cases)]


def test_the_hooks_of_malloc_mmap_and_new_know_their_callers(tmp_path):
    def build(compiler, source, name, *flags):
        subprocess.run([compiler, "-g", *flags, test_host.HOST / source, "-o", tmp_path / name], check=True)
        return tmp_path / name

    test_host.test_every_form_of_malloc_and_mmap_is_seen(tmp_path / "c", build("cc", "leak.c", "leak", "-O1"))
    test_host.test_new_is_seen_once_and_goes_to_the_programs_allocator(tmp_path / "cpp", build, "glibc")
