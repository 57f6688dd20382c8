"""A graph a million nodes deep, and then a heap of ten million objects."""

import gc
import os
import sys

import torch
import vramtrace

gc.disable()
near = [torch.zeros(1024, device="cuda")]
deep = torch.zeros((), requires_grad=True)
for _ in range(1_000_000):
    deep = deep.neg()
vramtrace.report().save(sys.argv[1])
del deep

crowd = [[] for _ in range(10_000_000)]
vramtrace.report().save(sys.argv[2])
os._exit(0)
