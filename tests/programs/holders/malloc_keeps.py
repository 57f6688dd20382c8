"""Prints how many more MiB of freed memory glibc's malloc is keeping after some walks."""

import ctypes

import torch
import vramtrace


class Figures(ctypes.Structure):
    _fields_ = [("others", ctypes.c_size_t * 8), ("kept", ctypes.c_size_t), ("last", ctypes.c_size_t)]


mallinfo2 = ctypes.CDLL(None).mallinfo2
mallinfo2.restype = Figures
crowd = [[[] for _ in range(1000)] for _ in range(200)]
before = mallinfo2().kept
tensor = torch.ones(1 << 20, device="cuda")
for _ in range(4):
    vramtrace.report()
print((mallinfo2().kept - before) >> 20)
