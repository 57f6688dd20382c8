"""Trains a small network, and prints PyTorch's own figures. The page's tests look for them.

With "long", so much follows the training that its events are no longer the most recent. With "full",
a batch is too large for a small device.
"""

import json
import sys

import torch
from torch import nn

net = nn.Sequential(
    *(
        layer
        for _ in range(3)
        for layer in (nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(True))
    )
).cuda()
optimizer = torch.optim.Adam(net.parameters())
samples, index = [], {}
for step in range(12):
    images = torch.empty(512 if "full" in sys.argv else 16 if step == 7 else 8, 16, 64, 64, device="cuda")
    loss = net(images).mean()  # forward
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    samples.append(torch.empty(1 << 16, device="cuda"))  # the leak
    index[step] = samples[-1]
    del images, loss
if "long" in sys.argv:
    for _ in range(20_000):
        torch.empty(1, device="cuda")
late = torch.empty(3 << 20, dtype=torch.uint8, device="cuda")
figures = {"live": torch.cuda.memory_allocated(), "reserved": torch.cuda.memory_reserved()}
print(json.dumps({**figures, "peak": torch.cuda.max_memory_allocated()}))
