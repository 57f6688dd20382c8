"""Trains a healthy model, and prints in how many of its steps PyTorch had an observer of its operators."""

import ctypes
from pathlib import Path

import torch

library = ctypes.CDLL(str(Path(torch.__file__).parent / "lib/libtorch_cpu.so"))
is_observed = library._ZN2at18hasGlobalCallbacksEv
is_observed.restype = ctypes.c_bool

model = torch.nn.Sequential(*(torch.nn.Linear(1024, 1024) for _ in range(8))).cuda()
optimizer = torch.optim.AdamW(model.parameters())
observed = 0
for _ in range(200):
    optimizer.zero_grad()
    model(torch.ones(1024, 1024, device="cuda")).sum().backward()
    observed += is_observed()
    optimizer.step()
print(observed)
