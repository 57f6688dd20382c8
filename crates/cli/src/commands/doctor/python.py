"""Describes this Python and its PyTorch for `vramtrace doctor`, without the wait for importing it."""

import importlib.metadata
import importlib.util
import platform
import sysconfig
from pathlib import Path

HOOK = b"reportMemoryUsageToProfiler"

print(platform.python_implementation())
print(platform.python_version())
print("free-threaded" if sysconfig.get_config_var("Py_GIL_DISABLED") else "gil")
spec = importlib.util.find_spec("torch")
if spec and spec.origin:
    try:
        print(importlib.metadata.version("torch"))
    except importlib.metadata.PackageNotFoundError:
        print("of unknown version")
    cache = Path(spec.origin).parent / "lib/libc10_cuda.so"
    print("cpu" if not cache.exists() else "hooked" if HOOK in cache.read_bytes() else "unhooked")
