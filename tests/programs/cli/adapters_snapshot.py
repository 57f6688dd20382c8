"""Writes a snapshot of one forward and backward pass through frozen layers with low-rank adapters."""

import sys

import torch
from torch import nn


class Adapted(nn.Module):
    def __init__(self):
        super().__init__()
        self.base = nn.Linear(256, 256).requires_grad_(False)
        self.down, self.up = nn.Linear(256, 8, bias=False), nn.Linear(8, 256, bias=False)

    def forward(self, x):
        return x + self.base(x) + self.up(self.down(x))


torch.cuda.memory._record_memory_history(stacks="python")
net = nn.Sequential(*[Adapted() for _ in range(24)]).cuda()
net(torch.randn(64, 256, device="cuda")).mean().backward()
torch.cuda.memory._dump_snapshot(sys.argv[1])
