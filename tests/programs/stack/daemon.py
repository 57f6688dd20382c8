"""Ends while a daemon thread is allocating without the GIL, and allocates during finalisation itself."""

import ctypes
import os
import threading

libc = ctypes.CDLL(None)
started = threading.Event()


def churn(depth):
    if depth:
        return churn(depth - 1)
    while True:
        libc.closedir(ctypes.c_void_p(libc.opendir(b"/")))
        started.set()


class Last:
    def __del__(self, write=os.write):
        write(1, b"finalised\n" + bytes(100_000)[:0])


libc.opendir.restype = ctypes.c_void_p
ctypes.last = Last()
threading.Thread(target=churn, args=(50,), daemon=True).start()
started.wait()
