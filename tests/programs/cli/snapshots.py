"""Leaks 1 MiB a step under PyTorch's own history. It writes snapshots and PyTorch's figures into a folder."""

import json
import sys
from pathlib import Path

import torch

folder = Path(sys.argv[1])
figures = {}


def dump(name):
    torch.cuda.memory._dump_snapshot(folder / f"{name}.pickle")
    figures[name] = {"live": torch.cuda.memory_allocated(), "reserved": torch.cuda.memory_reserved()}


def train(steps):
    for step in range(steps):
        scratch = torch.empty(3_000_001 * (1 + step % 3), dtype=torch.uint8, device="cuda")
        kept.append(torch.empty(1 << 20, dtype=torch.uint8, device="cuda"))
        del scratch
        if step % 7 == 0:
            torch.cuda.empty_cache()


kept = []
weights = torch.empty(30_000_001, dtype=torch.uint8, device="cuda")
dump("untraced")
torch.cuda.memory._record_memory_history(stacks="python")
train(40)
try:
    torch.empty(1 << 40, dtype=torch.uint8, device="cuda")
except torch.OutOfMemoryError:
    dump("whole")

torch.cuda.memory._record_memory_history(None)
torch.cuda.memory._record_memory_history(stacks="python", max_entries=201)
train(150)
dump("wrapped")
(folder / "figures.json").write_text(json.dumps(figures))
