"""Asks cuGetProcAddress for each name at each version, with each kind of default stream.

Standard input has the names and the versions, as JSON. For each request it prints the status, the
library that answers, and the exported name under which dlsym gives that same function.
"""

import ctypes
import functools
import json
import os
import sys
from ctypes import byref, c_char_p, c_int, c_uint64, c_void_p

driver, process = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL(None)


@functools.cache
def library_of(address):
    info = (c_char_p * 4)()
    process.dladdr(c_void_p(address), info)
    return os.path.basename(info[0].decode()).partition(".")[0]


@functools.cache
def exports_of(name):
    symbols = [name + abi + stream for abi in ("", "_v2", "_v3", "_v4") for stream in ("", "_ptsz", "_ptds")]
    return {ctypes.cast(driver[it], c_void_p).value: it for it in symbols if hasattr(driver, it)}


def answer(name, version, flags):
    address, found = c_void_p(), c_int()
    status = driver.cuGetProcAddress_v2(name.encode(), byref(address), version, c_uint64(flags), byref(found))
    if not address.value:
        return [status, found.value], None, None
    return [status, found.value], library_of(address.value), exports_of(name).get(address.value)


names, versions = json.load(sys.stdin)
requests = [(name, version, flags) for name in names for version in versions for flags in (0, 1, 2)]
print(json.dumps([[request, *answer(*request)] for request in requests]))
