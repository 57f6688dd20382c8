"""`itertools.cycle` keeps every batch that a loader has put on the device."""

import itertools
import sys

import torch


class Loader:
    def __iter__(self):
        return (torch.randn(512, 512, device="cuda") for _ in range(1000))


def again_and_again(loader):
    while True:
        yield from loader


net = torch.nn.Linear(512, 16).cuda()
batches = again_and_again(Loader()) if "--fixed" in sys.argv else itertools.cycle(Loader())
for _ in range(20):
    net(next(batches)).sum().backward()
