"""Runs out of memory: with `leak` because a list grows, and with `pinned` though most is free."""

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


{"leak": leak, "pinned": pinned}[sys.argv[1]]()
