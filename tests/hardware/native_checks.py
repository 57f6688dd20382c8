"""Checks of C, CUDA and Rust programs. Each yields the name of a case and a function that runs it."""

import os
import re
import sys
from functools import partial

from machine import HERE, ROOT, package_folder
from outcomes import Failed, Unable, require

MiB = 1 << 20
LIBRARY_CASES = """
    copies cublas statistics errors written_elsewhere first_written_elsewhere two_readers
    two_readers_then_a_writer two_kernels reader_then_a_kernel stream_dropped_first per_thread_streams
    second_context_handle error_pending_at_drop other_device graph must_release
""".split()
# Each fault that a case of tests/programs/library commits: its kind, the block's size and the offset.
GUARDED_FAULTS = {
    "faults": [("overrun", 1001, 1001), ("underrun", 2048, -3), ("write_after_free", 3 * MiB, 2_500_001)],
    "fault_in_a_live_block": [("overrun", 4096, 4607)],
    "driver_faults": [
        ("double_free", 400, 0),
        ("overrun", 100, 100),
        ("overrun", 200, 207),
        ("overrun", 500, 500),
        ("write_after_free", 300, 12),
    ],
    "poison edges copies must_release graph": [],
    "threads_and_sweeps": [],
}


def seen_in(output):
    return [line.removeprefix("seen ") for line in output.splitlines() if line.startswith("seen ")]


def source_line(source, text):
    return next(number for number, line in enumerate(source.read_text().splitlines(), 1) if text in line)


def example(machine):
    """The training example learns, gives the same losses every way, and its leak is found."""
    plain = machine.run(machine.examples / "train_cudarc")

    def learns():
        losses = re.findall(r"^step .*?loss +([\d.]+)", plain, re.M)
        require(len(losses) > 1 and float(losses[-1]) < float(losses[0]) / 2, f"it did not: {losses}")
        return [f"loss {losses[0]} to {losses[-1]}"]

    def require_leak(folder, name):
        sites = [found["sites"][0] for found in machine.alarms(folder) if found["verdict"] == "leak"]
        places = [(os.path.basename(site["file"] or ""), site["line"]) for site in sites]
        expected = (f"{name}.rs", source_line(ROOT / f"examples/{name}.rs", "history.push"))
        require(places == [expected], f"it leaks at {expected}, but the report says {places}")

    def linked(name):
        folder = machine.new_folder(name)
        output = machine.run(machine.examples / name, "--leak", env={"VRAMTRACE_OUTPUT": folder})
        require(output.startswith(plain), "other losses than plain cudarc's")
        require_leak(folder, name)

    def shimmed(*flags):
        output, folder = machine.traced(machine.examples / "train_cudarc", flags=flags)
        require(output == plain, "the losses change")
        require(not machine.alarms(folder), "an alarm without --leak")
        require_leak(
            machine.traced(machine.examples / "train_cudarc", "--leak", flags=flags)[1], "train_cudarc"
        )

    yield "plain cudarc learns", learns
    yield "under the shim", shimmed
    yield "with the library", partial(linked, "train")
    yield "with install!()", partial(linked, "train_installed")
    yield "under --guard", partial(shimmed, "--guard")


def contract(machine):
    """The contract suite under the shim, then bare. A failure there means that we have misread CUDA."""
    suite = machine.driver_program("contract", *sorted(ROOT.glob("tests/programs/contract/*.c")))
    names = machine.control(suite, "--list-for-hardware").split()

    def run(name, way):
        finished = machine.attempt(*(machine.under_shim()[0] if way != "bare" else []), suite, name)
        heading, *lines = finished.stdout.splitlines() or [""]
        require(heading.endswith(way), f"the suite did not run {way}: {finished.last_line}")
        reasons = re.findall(r"^(?:needs .*|\S+\.c:\d+: .*)$", finished.stderr, re.M)
        if f"unable {name}" in lines:
            raise Unable(reasons[0])
        if f"pass {name}" not in lines:
            raise Failed(", ".join(reasons or lines[-1:]))
        return seen_in(finished.stdout)

    for way in ("under the shim", "bare"):
        for name in names:
            yield f"{name}, {way}", partial(run, name, way)


def guard(machine):
    """Guard mode finds each fault that a real kernel commits, and nothing in programs that commit none."""

    def require_faults(expected, *program, flags=()):
        folder = machine.traced(*program, flags=["--guard", *flags])[1]
        processes = machine.reports(folder)
        found = sorted((it["fault"], it["bytes"], it["offset"]) for p in processes for it in p["misuse"])
        require(processes and found == expected, f"expected {expected}, but the report says {found}")

    def served_pytorch():
        package_folder("torch")
        program = [sys.executable, ROOT / "tests/programs/torch_overrun.py", "--overrun"]
        require_faults([("overrun", 1024, 1024)], *program, flags=["--serve"])

    for cases, faults in GUARDED_FAULTS.items():
        yield cases, partial(require_faults, faults, machine.examples / "library_cases", *cases.split())
    yield "PyTorch under --serve", served_pytorch


def library(machine):
    """The Rust library's buffers in cudarc's calls and across streams, alone and under the shim."""

    def run(name):
        if name == "other_device" and machine.driver.devices < 2:
            raise Unable("needs two devices")
        env = machine.with_cublas() if name == "cublas" else {}
        machine.run(machine.examples / "library_cases", name, env=env)
        machine.traced(machine.examples / "library_cases", name, env=env)

    for name in LIBRARY_CASES:
        yield name, partial(run, name)


def runtime(machine):
    """A program linked with cudart_static gets the same results under the shim, and its leak is found."""
    source = HERE / "runtime.cu"

    def run():
        program = machine.runtime_program(source)
        bare, (shimmed, folder) = machine.control(program), machine.traced(program)
        require(bare.split("\n")[0] == shimmed.split("\n")[0], "the results change under the shim")
        require("gives the shim's function" in shimmed, "cudaGetDriverEntryPoint goes around the shim")
        found = [(f["verdict"], f["bytes_per_step"], f["sites"][0]["line"]) for f in machine.alarms(folder)]
        expected = ("leak", 3 * MiB, source_line(source, "3 * MiB"))
        require(found == [expected], f"expected {expected}, but the report says {found}")
        return seen_in(shimmed)

    yield "the simulated runtime" if machine.simulated else "cudart_static", run


def probes(machine):
    """What NVIDIA's headers leave open, and what the driver's calls cost."""
    program = machine.driver_program("probes", HERE / "probes.cpp")
    yield "the bare driver", lambda: seen_in(machine.control(program, 20 if machine.quick else 2000))


def benchmarks(machine):
    """Nanoseconds for one allocation and its free, warm."""
    pairs = 20 if machine.quick else 2000

    def pytorch():
        torch = package_folder("torch")
        flags = ["-std=c++20", "-DWITH_PYTORCH", f"-I{torch}/include", *machine.headers("crt/host_config.h")]
        libraries = [
            f"-L{torch}/lib",
            f"-Wl,-rpath,{torch}/lib,--allow-shlib-undefined",
            "-lc10_cuda",
            "-lc10",
        ]
        program = machine.compile("c++", "torch", *flags, "-xc++", HERE / "pairs.cu", *libraries)
        return machine.control(program, pairs).splitlines()

    def shimmed(record):
        return machine.traced(program, pairs, env={"VRAMTRACE_RECORD": record})[0].splitlines()

    program = machine.runtime_program(HERE / "pairs.cu")
    yield "bare", lambda: machine.control(program, pairs).splitlines()
    yield "recording off", partial(shimmed, "off")
    yield "recording", partial(shimmed, "on")
    yield "PyTorch", pytorch
