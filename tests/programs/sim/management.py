"""Prints what NVML and CUDA say of the simulated devices, before and after an allocation."""

import ctypes
import json

nvml, cuda = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.CDLL("libcuda.so.1")
count, handle, text = ctypes.c_uint(), ctypes.c_void_p(), ctypes.create_string_buffer(96)
seen = {"too early": nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))}
assert nvml.nvmlInit_v2() == nvml.nvmlDeviceGetCount_v2(ctypes.byref(count)) == 0
seen["installed"] = count.value
seen["past the end"] = nvml.nvmlDeviceGetHandleByIndex_v2(count, ctypes.byref(handle))

assert (
    cuda.cuInit(0) == cuda.cuDeviceGetCount(ctypes.byref(count)) == cuda.cuDeviceGetPCIBusId(text, 96, 0) == 0
)
seen["visible"] = count.value
assert nvml.nvmlDeviceGetHandleByPciBusId_v2(text, ctypes.byref(handle)) == 0
assert nvml.nvmlDeviceGetIndex(handle, ctypes.byref(count)) == nvml.nvmlDeviceGetName(handle, text, 96) == 0
seen |= {
    "index": count.value,
    "name": text.value.decode(),
    "no room": nvml.nvmlDeviceGetName(handle, text, 4),
}
seen["attributes"] = [
    cuda.cuDeviceGetAttribute(ctypes.byref(count), at, 0) or count.value for at in (75, 76, 16, 39)
]

context, memory, process = ctypes.c_void_p(), (ctypes.c_uint64 * 3)(), (ctypes.c_uint64 * 3)()
assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == cuda.cuCtxSetCurrent(context) == 0
assert cuda.cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(64 << 20)) == 0
assert nvml.nvmlDeviceGetMemoryInfo(handle, memory) == 0
assert nvml.nvmlDeviceGetComputeRunningProcesses_v3(handle, ctypes.byref(count), process) == 0
total, free, used = memory
assert (count.value, process[1], free) == (1, used, total - used)
print(json.dumps(seen | {"total": total >> 20, "used": used >> 20}))
