"""The table of hooks agrees with NVIDIA's own driver and headers. Look-ups need no GPU."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import PROGRAMS, PYTHON, ROOT, TIMEOUT, environment, vramtrace

pytestmark = pytest.mark.xdist_group("real-driver")

DRIVERS = {"575.57.08": 12090, "595.45.04": 13020}
SHIM = "libvramtrace_preload"
# Where a name has an ABI from this version, an earlier one has 32-bit pointers and sizes.
FIRST_64_BIT = 3020
HOOKS = {
    symbol: (name, int(since), stream == "PerThread")
    for symbol, name, since, stream in re.findall(
        r'(\w+) = "(\w+)" since (\d+) (\w+);', (ROOT / "src/intercept/names.rs").read_text()
    )
}
HOOKED_NAMES = {name for name, _, _ in HOOKS.values()}


def count_of(parameters):
    return 0 if parameters.strip() in ("", "void") else parameters.strip().rstrip(",").count(",") + 1


CALLED = {
    symbol: count_of(parameters)
    for file in ("table.rs", "consumers.rs")
    for symbol, parameters in re.findall(
        r"^ +(cu\w+)\(([^)]*)\);", (ROOT / "src/cuda" / file).read_text(), re.M
    )
}


@pytest.fixture(scope="module")
def nvidia():
    return Path(subprocess.check_output([ROOT / "scripts/nvidia-files", PYTHON], text=True).strip())


@pytest.fixture(scope="module")
def abis(nvidia):
    """The number of parameters for each name, first version and kind of default stream."""
    text = (nvidia / "include/cudaTypedefs.h").read_text()
    found = re.findall(r"\*PFN_(cu\w+?)_v(\d+)(_pt..)?\)\s*\(([^;]*)\);", text)
    return {(name, int(since), bool(stream)): count_of(rest) for name, since, stream, rest in found}


def bare_and_shimmed(nvidia, release, folder, *program, input):
    env = {"LD_LIBRARY_PATH": str(nvidia / f"driver-{release}/cuda-compat")}
    bare = subprocess.check_output(program, input=input, env=environment(env), text=True, timeout=TIMEOUT)
    shimmed = vramtrace("run", "-o", folder, "--", *program, input=input, env=env)
    return json.loads(bare), json.loads(shimmed.stdout)


def test_every_abi_of_a_hooked_name_has_a_hook_with_its_arguments(nvidia, abis):
    wanted = {
        (name, since, stream): count
        for (name, since, stream), count in abis.items()
        if name in HOOKED_NAMES and not (since < FIRST_64_BIT and (name, FIRST_64_BIT, stream) in abis)
    }
    assert {abi: CALLED[symbol] for symbol, abi in HOOKS.items()} == wanted
    newest = re.search(r"#define CUDA_VERSION (\d+)", (nvidia / "include/cuda.h").read_text())[1]
    assert f"NEWEST_KNOWN: c_int = {newest};" in (ROOT / "src/intercept/hooks/lookup.rs").read_text()


@pytest.mark.parametrize("release", DRIVERS)
def test_each_request_gets_the_hook_for_the_drivers_own_answer(nvidia, abis, tmp_path, release):
    versions = sorted({since + step for _, since, _ in abis for step in (-10, 0)} | {99000})
    question = json.dumps([sorted({name for name, _, _ in abis}), versions])
    program = [PYTHON, PROGRAMS / "every_lookup.py"]
    bare, shimmed = bare_and_shimmed(nvidia, release, tmp_path, *program, input=question)
    expected = [
        [request, status, SHIM if symbol in HOOKS else library, symbol]
        for request, status, library, symbol in bare
    ]
    assert [(ours, theirs) for ours, theirs in zip(shimmed, expected, strict=True) if ours != theirs][
        :5
    ] == []
    reached = {symbol for _, _, library, symbol in shimmed if library == SHIM}
    assert reached == {symbol for symbol, (_, since, _) in HOOKS.items() if since <= DRIVERS[release]}


def test_the_driver_exports_every_function_that_we_call(nvidia):
    release, version = max(DRIVERS.items())
    library = nvidia / f"driver-{release}/cuda-compat/libcuda.so.1"
    exports = subprocess.check_output(["nm", "--dynamic", "--defined-only", library], text=True).split()
    assert set(CALLED) - set(exports) == {
        symbol for symbol, (_, since, _) in HOOKS.items() if since > version
    }


@pytest.mark.parametrize(("release", "major"), [("575.57.08", 12), ("595.45.04", 13)])
def test_nvidias_runtime_holds_our_hooks_on_nvidias_driver(nvidia, tmp_path, release, major):
    runtime = next(Path(sys.prefix).glob(f"lib/python*/site-packages/nvidia/*/lib/libcudart.so.{major}"))
    names = [
        "cuMemAlloc",
        "cuMemFree",
        "cuMemAllocAsync",
        "cuStreamBeginCapture",
        "cuLaunchKernel",
        "cuGraphLaunch",
    ]
    question = json.dumps([(name, 12000, flags) for name in names for flags in (0, 2)])
    program = [PYTHON, PROGRAMS / "sim/lookups.py", "ask", runtime]
    _, shimmed = bare_and_shimmed(nvidia, release, tmp_path, *program, input=question)
    assert {(answer["library"], answer["held"]) for answer in shimmed} == {(f"{SHIM}.so", True)}
