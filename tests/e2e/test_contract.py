"""The shim keeps CUDA's contract, and reports what the driver's allocators were used for."""

import re
import subprocess

import pytest
from support import PROGRAMS, PYTHON, ROOT, compile_c, line_of, traced, vramtrace

MiB = 1 << 20
MACHINE = {"VRAMTRACE_SIM_DEVICES": "2", "VRAMTRACE_SIM_MEMORY": "1GiB", "VRAMTRACE_SIM_DRIVER": "13.3"}
SOURCE = PROGRAMS / "driver_memory.c"


@pytest.fixture(scope="module")
def contract(tmp_path_factory):
    return compile_c(tmp_path_factory.mktemp("contract") / "contract", *sorted(PROGRAMS.glob("contract/*.c")))


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return compile_c(tmp_path_factory.mktemp("driver") / "driver_memory", SOURCE)


def cases_of(contract):
    return vramtrace("sim", "--", contract, "--list").stdout.split()


def check_all_pass(contract, output, heading, unable=()):
    first, *lines = output.splitlines()
    assert first == heading
    expected = [f"{'unable' if name in unable else 'pass'} {name}" for name in cases_of(contract)]
    assert [line for line in lines if not line.startswith("seen ")] == expected


def test_the_suite_passes_on_the_bare_driver(contract):
    need_the_shim = ["a_capture_may_begin_during_a_free", "a_capture_may_begin_during_a_shortage"]
    output = vramtrace("sim", "--", contract, env=MACHINE).stdout
    check_all_pass(contract, output, "simulated driver, bare", need_the_shim)


@pytest.mark.parametrize("record", ["on", "off"])
def test_the_suite_passes_under_the_shim(contract, tmp_path, record):
    run = traced(tmp_path, contract, env={**MACHINE, "VRAMTRACE_RECORD": record})
    check_all_pass(contract, run.stdout, "simulated driver, under the shim")


def test_the_manual_has_a_promise_for_every_file_of_cases():
    named = set(re.findall(r"`(\w+\.c)`", (ROOT / "docs/cuda-contract.md").read_text()))
    sources = (ROOT / "tests/programs/contract").glob("*.c")
    assert named == {source.name for source in sources if re.search(r"^\w*CASE\(", source.read_text(), re.M)}


def test_every_fence_that_the_mutation_check_removes_is_still_there():
    subprocess.run([PYTHON, ROOT / "scripts/check-fences", "--find-only"], check=True)


@pytest.mark.parametrize(
    "machine",
    [{}, {"VRAMTRACE_SIM_WITHOUT": "vmm"}, {"VRAMTRACE_SIM_DRIVER": "11.8"}],
    ids=["new", "no-vmm", "11.8"],
)
def test_a_leak_is_one_site_however_its_blocks_were_served(program, tmp_path, machine):
    (leak,) = traced(tmp_path, program, "streams", env=machine).findings()
    assert (leak["verdict"], leak["bytes_per_step"]) == ("leak", 11 * MiB)
    assert [site["line"] for site in leak["sites"]] == [line_of(SOURCE, "11 * MiB")]


def test_every_kind_of_memory_is_traced_to_its_line(program, tmp_path):
    found = traced(tmp_path, program, "keep").findings()
    assert {(each["sites"][0]["line"], each["verdict"], each["memory"], each["bytes"]) for each in found} == {
        (line_of(SOURCE, text), "unfreed", memory, size)
        for text, memory, size in [
            ("cuMemAlloc(&plain", "device", 1000),
            ("cuMemAlloc(&huge", "device", 2048 * MiB),
            ("cuMemAllocAsync(&ordered", "device", 3 * MiB),
            ("cuMemAllocPitch", "device", 1024 * 100),
            ("cuMemAllocManaged", "device", 5 * MiB),
            ("cuMemAllocFromPoolAsync(&named", "device", 7 * MiB),
            ("cuMemAllocHost", "host", 9 * MiB),
            ("cuMemCreate(&unmapped", "device", 10 * MiB),
            ("cuMemCreate(&handle", "device", 12 * MiB),
        ]
    }


def test_every_kind_of_memory_can_be_freed(program, tmp_path):
    (process,) = traced(tmp_path, program, "free").report["processes"]
    assert process["findings"] == [] and process["misuse"] == []
    (device,) = process["devices"]
    assert device["live_bytes"] == 0
    assert device["peak_live_bytes"] == 1000 + 1024 * 100 + (2048 + 3 + 7 + 10 + 12) * MiB


def test_a_named_pools_memory_is_charged_to_the_pools_device(program, tmp_path):
    (process,) = traced(tmp_path, program, "afar", env=MACHINE).report["processes"]
    peaks = {device["index"]: device["peak_live_bytes"] for device in process["devices"]}
    assert (peaks.get(0, 0), peaks[1]) == (0, 13 * MiB)


def test_a_bad_free_is_reported_with_both_stacks(program, tmp_path):
    (process,) = traced(tmp_path, program, "misuse").report["processes"]
    seen = [
        (bad["fault"], bad["offset"], bad["allocated"]["line"], bad["freed"]["line"])
        for bad in process["misuse"]
    ]
    assert sorted(seen) == [
        (fault, offset, line_of(SOURCE, f"(&{name}"), line_of(SOURCE, f"({name} + "))
        for fault, offset, name in [
            ("double_free", 0, "twice"),
            ("interior_free", 512, "inside"),
            ("interior_free", 1024, "passed"),
        ]
    ]


def test_blocks_that_resets_took_do_not_add_up(program, tmp_path):
    run = traced(tmp_path, program, "reset")
    assert [(each["verdict"], each["bytes"]) for each in run.findings()] == [("unfreed", 6 * MiB)]
    assert run.report["processes"][0]["devices"][0]["peak_live_bytes"] == 6 * MiB
    assert "destroyed with blocks still allocated" in run.stderr


def test_a_process_that_allocates_nothing_leaves_no_file(program, tmp_path):
    script = f'"{program}" nothing && "{PYTHON}" -c "import ctypes, ssl; print(ctypes.CDLL(None).abs(-3))"'
    assert traced(tmp_path, "sh", "-c", script, status=None).stdout == "3\n"
    assert list(tmp_path.rglob("*.vramtrace")) == []
