"""Gathers and releases a pile, then trains with an idle tensor held. With "leaks" it leaks, and fails."""

import sys

import torch


def evaluate():
    outputs = []
    for _ in range(16):
        outputs.append(torch.ones(1 << 20, device="cuda"))  # gathered
    return torch.cat(outputs).sum().item()


def log(history):
    history.append(torch.ones(1 << 18, device="cuda"))  # the leak


checkpoint = torch.ones(6 << 20, device="cuda")
net = torch.nn.Linear(512, 512).cuda()
history = []
evaluate()
for step in range(60):
    net(torch.ones(64, 512, device="cuda")).sum().backward()
    if "leaks" in sys.argv and step % 4 == 0:
        log(history)
sys.exit(3 if "leaks" in sys.argv else 0)
