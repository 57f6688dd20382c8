"""Holders at several depths, beside a graph a million nodes deep and ten million objects."""

import gc
import os
import sys

import torch
import vramtrace


class Holder:
    pass


class Record:
    __slots__ = ("data",)

    def __init__(self, data):
        self.data = data


gc.disable()
splits = {f"split{split}": [{"ids": [1], "mask": [1]} for _ in range(500_000)] for split in range(4)}
gc.freeze()
data = Holder()
data.records = [Record(data) for _ in range(2_000_000)]
chain = [torch.zeros(1024, device="cuda")]
# holder: chain[*][*][*][*][*][*][*][*][*][*][*][*][*][*][*][*][*][*][*][*][*][*][*][*] -> ...
for _ in range(2_000_000):
    chain = [chain]

data.mean = torch.zeros(1024, device="cuda")
# holder: data.mean
near = [torch.zeros(1024, device="cuda")]
# holder: near[*]
trainer = Holder()
trainer.callbacks = [Holder()]
trainer.callbacks[0].history = {"loss": [torch.zeros(1024, device="cuda") for _ in range(9)]}
# holder: trainer.callbacks[*].history['loss'][*]
splits["split3"][-1]["extra"] = torch.zeros(1024, device="cuda")
# holder: splits['split3'][*]['extra']
deep = torch.zeros(1024, device="cuda", requires_grad=True)
# holder: deep -> autograd graph
deep = deep.sum().cpu()
for _ in range(1_000_000):
    deep = deep.neg()
vramtrace.report().save(sys.argv[1])
os._exit(0)
