"""Peaks with a known cause. The first argument names one."""

import sys

import torch
from torch import nn

model = nn.Sequential(*(nn.Sequential(nn.Linear(512, 512), nn.GELU()) for _ in range(8))).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)


def train(rows, width=512):
    model(torch.empty(rows, 16, width, device="cuda")).sum().backward()
    optimizer.step()
    optimizer.zero_grad()


def late():
    """The large batch comes long after the steps have warmed up."""
    for step in range(500):
        train(1024 if step == 490 else 256)


def idle():
    spare = torch.empty(100 << 20, dtype=torch.uint8, device="cuda")
    for _ in range(40):
        train(256)
    return spare


def gathered():
    outputs = []
    with torch.no_grad():
        for _ in range(40):
            outputs.append(model(torch.empty(256, 16, 512, device="cuda")))
    return [output.cpu().shape for output in outputs]


def snapshots(folder):
    """PyTorch's own history, begun before a second model is built and again after."""
    global model, optimizer
    torch.cuda.memory._record_memory_history(stacks="python")
    model = nn.Sequential(*(nn.Linear(1024, 1024) for _ in range(8)), nn.GELU()).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    for name in ("whole", "late"):
        for _ in range(3):
            train(256, 1024)
        torch.cuda.memory._dump_snapshot(f"{folder}/{name}.pickle")
        torch.cuda.memory._record_memory_history(None)
        torch.cuda.memory._record_memory_history(stacks="python")


kept = globals()[sys.argv[1]](*sys.argv[2:])
