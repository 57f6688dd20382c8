"""What cuGetProcAddress answers, as JSON.

lookups.py log LIBCUDART     the requests that NVIDIA's runtime makes as it starts
lookups.py ask [LIBCUDART]   for each request on standard input: the library that answers, which of its
                             exports the answer is, and whether that runtime holds the answer
"""

import ctypes
import json
import os
import sys
from ctypes import byref, c_char_p, c_int, c_uint64, c_void_p


class DlInfo(ctypes.Structure):
    _fields_ = [("file", c_char_p), ("base", c_void_p), ("symbol", c_char_p), ("address", c_void_p)]


def start(path):
    # It gives up after its look-ups, when it needs the private interface of NVIDIA's driver.
    ctypes.CDLL(path).cudaGetDeviceCount(byref(c_int()))


def words_of(path):
    """Every pointer-sized value in a library's writable data, zero-filled part included."""
    words, in_library = set(), False
    with open("/proc/self/maps") as maps:
        for span, permissions, *rest in (line.split(None, 5) for line in maps.readlines()):
            named = rest[-1].strip() == os.path.realpath(path)
            if permissions.startswith("rw") and (named or in_library and len(rest) == 3):
                low, high = (int(end, 16) for end in span.split("-"))
                words.update((c_uint64 * ((high - low) // 8)).from_address(low))
            in_library = named
    return words


def log(driver, path):
    requests = []
    observer = ctypes.CFUNCTYPE(None, c_char_p, c_int, c_uint64)(
        lambda name, version, flags: requests.append((name.decode(), version, flags))
    )
    driver.vramtraceSimObserveLookups(observer)
    start(path)
    return requests


def ask(driver, path=None):
    if path:
        start(path)
    held = words_of(path) if path else set()

    def answer(name, version, flags):
        address, info = c_void_p(), DlInfo()
        driver.cuGetProcAddress_v2(name.encode(), byref(address), version, c_uint64(flags), byref(c_int()))
        if not ctypes.CDLL(None).dladdr(address, byref(info)):
            return None
        # dlsym on the driver is intercepted too, so this finds the name of a hook as well.
        names = [
            name + abi + stream for abi in ("", "_v2", "_v3", "_v4") for stream in ("", "_ptsz", "_ptds")
        ]
        exports = [n for n in names if ctypes.cast(getattr(driver, n, None), c_void_p).value == address.value]
        return {
            "library": os.path.basename(info.file.decode()),
            "exports": exports,
            "held": address.value in held,
        }

    return [answer(*request) for request in json.load(sys.stdin)]


print(json.dumps({"log": log, "ask": ask}[sys.argv[1]](ctypes.CDLL("libcuda.so.1"), *sys.argv[2:])))
