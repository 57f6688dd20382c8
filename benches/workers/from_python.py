"""Runs torch.cpp's worker beneath twenty Python frames. Arguments: LIBRARY HISTORY PLAN THREADS."""

import ctypes
import sys

import torch


def nested(frames: int) -> None:
    if frames:
        nested(frames - 1)
    else:
        # PyDLL keeps the GIL, as an operator called from Python does until it dispatches.
        ctypes.PyDLL(library).serve_torch(plan.encode(), int(threads))


library, history, plan, threads = sys.argv[1:]
torch.zeros(1, device="cuda")
if history != "none":
    torch.cuda.memory._record_memory_history(stacks=history, max_entries=100_000)
nested(18)
