"""Grows a little each time that its parent, `vramtrace run`, has gone back to sleep after a look."""

import ctypes
import os
import re
import time


def sleeps():
    with open(f"/proc/{os.getppid()}/status") as status:
        return int(re.search(r"^voluntary_ctxt_switches:\s*(\d+)", status.read(), re.MULTILINE)[1])


# Readings count from the last library that was loaded. A slow start would otherwise be a level stretch.
ctypes.CDLL("libstdc++.so.6")
kept, deadline = [], time.monotonic() + 120
for _ in range(60):
    before = sleeps()
    kept.append(b"x" * (2 << 20))
    while sleeps() == before:
        assert time.monotonic() < deadline
        time.sleep(0.005)
os._exit(0)
