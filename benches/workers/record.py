"""Runs a PyTorch program and keeps a snapshot of all its allocations. Arguments: SNAPSHOT PROGRAM [ARGS]."""

import runpy
import sys

import torch

snapshot, sys.argv = sys.argv[1], sys.argv[2:]
torch.cuda.memory._record_memory_history(context=None, max_entries=1 << 24)
variables = runpy.run_path(sys.argv[0], run_name="__main__")
torch.cuda.memory._dump_snapshot(snapshot)
