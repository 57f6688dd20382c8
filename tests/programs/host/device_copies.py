"""Fills and keeps a block of device memory each step; with `and-host`, host memory too."""

import ctypes
import sys

cuda = ctypes.CDLL("libcuda.so.1")
context, pointer = ctypes.c_void_p(), ctypes.c_uint64()
assert cuda.cuInit(0) == 0 and cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
assert cuda.cuCtxSetCurrent(context) == 0
batch, kept = b"x" * (1 << 20), []
size = ctypes.c_size_t(len(batch))
for _ in range(100):
    assert cuda.cuMemAlloc_v2(ctypes.byref(pointer), size) == 0
    assert cuda.cuMemcpyHtoD_v2(pointer, batch, size) == 0
    if "and-host" in sys.argv:
        kept.append(batch * 2)
