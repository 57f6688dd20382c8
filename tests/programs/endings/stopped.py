"""Preloads batches, leaks in two ways as it uses them, and is stopped in mid-loop as its argument says."""

import itertools
import os
import signal
import sys

import torch

signal.signal(signal.SIGINT, signal.default_int_handler)
model = torch.nn.Linear(256, 256).cuda().requires_grad_(False)
batches = []
for _ in range(40):
    batches.append(torch.zeros(64, 256).cuda() + 1)  # preloaded

outputs, means = [], torch.zeros(0, 256, device="cuda")
for step, batch in enumerate(itertools.cycle(batches)):
    outputs.append(model(batch))  # appended
    means = torch.cat([means, batch * 2])  # copied
    if step == 100:
        os.kill(os.getpid(), signal.SIGINT if sys.argv[1] == "interrupt" else signal.SIGKILL)
