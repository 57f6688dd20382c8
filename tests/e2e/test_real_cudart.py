"""NVIDIA's own libcudart, started under the shim, holds our hooks, each with the ABI that it asked for."""

import json
import sys
from pathlib import Path

import pytest
from support import PROGRAMS, PYTHON, traced, vramtrace

LOOKUPS = [PYTHON, PROGRAMS / "sim/lookups.py"]

# The runtime's requests for the functions that we hook, and the symbols that cuda.h and cudaTypedefs.h give those versions.
REQUIRED = {
    ("cuGetProcAddress", 11030, 0): "cuGetProcAddress",
    ("cuGetProcAddress", 12000, 0): "cuGetProcAddress_v2",
    ("cuMemAlloc", 3020, 0): "cuMemAlloc_v2",
    ("cuMemFree", 3020, 0): "cuMemFree_v2",
    ("cuMemAllocPitch", 3020, 0): "cuMemAllocPitch_v2",
    ("cuMemGetInfo", 3020, 0): "cuMemGetInfo_v2",
    ("cuDevicePrimaryCtxRelease", 7000, 0): "cuDevicePrimaryCtxRelease",
    ("cuDevicePrimaryCtxReset", 7000, 0): "cuDevicePrimaryCtxReset",
    ("cuStreamDestroy", 4000, 0): "cuStreamDestroy_v2",
    ("cuStreamBeginCapture", 10000, 0): "cuStreamBeginCapture",
    ("cuStreamBeginCapture", 10010, 0): "cuStreamBeginCapture_v2",
    ("cuStreamBeginCapture", 10010, 2): "cuStreamBeginCapture_v2_ptsz",
    ("cuMemAllocAsync", 11020, 0): "cuMemAllocAsync",
    ("cuMemAllocAsync", 11020, 2): "cuMemAllocAsync_ptsz",
    ("cuMemFreeAsync", 11020, 0): "cuMemFreeAsync",
    ("cuMemFreeAsync", 11020, 2): "cuMemFreeAsync_ptsz",
}


@pytest.mark.parametrize("major", [12, 13])
def test_each_request_gets_the_abi_of_its_version(tmp_path, major):
    runtime = next(Path(sys.prefix).glob(f"lib/python*/site-packages/nvidia/*/lib/libcudart.so.{major}"))
    log = vramtrace("sim", "--", *LOOKUPS, "log", runtime).stdout
    requests = [tuple(request) for request in json.loads(log)]
    assert len(requests) > 400
    bare = json.loads(vramtrace("sim", "--", *LOOKUPS, "ask", runtime, input=log).stdout)
    shimmed = json.loads(traced(tmp_path, *LOOKUPS, "ask", runtime, input=log).stdout)

    hooks, passed_on = {}, set()
    for request, drivers, ours in zip(requests, bare, shimmed, strict=True):
        assert (drivers is None) == (ours is None), request
        if ours is None:
            continue
        if ours["library"] == drivers["library"]:
            passed_on.add(request[0])
            continue
        hooks[request] = ours["exports"]
        assert set(ours["exports"]) & set(drivers["exports"]), (request, ours, drivers)
        assert ours["held"] == drivers["held"], request
        assert ours["held"] or request[0] == "cuGetProcAddress", request

    assert not passed_on & {name for name, _, _ in hooks}, "hooked at one version and not at another"
    for request, symbol in REQUIRED.items():
        assert symbol in hooks[request], request
