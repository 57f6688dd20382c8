"""Prints, as JSON, the driver that the loader finds and its first device, or exits with a reason."""

import ctypes
import json
import sys
from ctypes import byref, c_int

try:
    driver = ctypes.CDLL("libcuda.so.1")
except OSError:
    sys.exit("there is no libcuda.so.1 here")
if status := driver.cuInit(0):
    sys.exit(f"cuInit gave error {status}")


def answer(function, *arguments, kind=c_int):
    value = kind()
    function(byref(value), *arguments)
    return value.value


name, place = ctypes.create_string_buffer(256), (ctypes.c_char_p * 4)()
driver.cuDeviceGetName(name, len(name), 0)
ctypes.CDLL(None).dladdr(driver.cuDriverGetVersion, place)
description = {
    "path": place[0].decode(),
    "version": answer(driver.cuDriverGetVersion),
    "simulated": hasattr(driver, "vramtraceSimVersion"),
    "devices": answer(driver.cuDeviceGetCount),
    "name": name.value.decode(),
    "memory": answer(driver.cuDeviceTotalMem_v2, 0, kind=ctypes.c_size_t),
    "capability": ".".join(str(answer(driver.cuDeviceGetAttribute, which, 0)) for which in (75, 76)),
}
print(json.dumps(description))
