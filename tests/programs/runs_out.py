"""Runs out of memory: as a list grows (`leak`), with most free (`pinned`), or at a cap (`limited`)."""

import sys

import torch

MIB = 1 << 18


def leak():
    kept = []
    while True:
        kept.append(torch.empty(24 * MIB, device="cuda"))


def pinned():
    kept = []
    for _ in range(6):
        torch.empty(100 * MIB, device="cuda")
        kept.append(torch.empty(12 * MIB, device="cuda"))
        kept.append(torch.empty(88 * MIB, device="cuda"))
    del kept[1::2]
    torch.empty(400 * MIB, device="cuda")


def limited():
    torch.cuda.set_per_process_memory_fraction(0.25)
    torch.empty(400 * MIB, device="cuda")


{"leak": leak, "pinned": pinned, "limited": limited}[sys.argv[1]]()
