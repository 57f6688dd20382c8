"""Gives its leak a new holder after its last step, and then waits."""

import sys

import torch

during_the_loop = []
for _ in range(20):
    during_the_loop.append(torch.empty(1 << 20, dtype=torch.uint8, device="cuda"))
print("looped", flush=True)
sys.stdin.readline()
afterwards = during_the_loop
del during_the_loop
print("moved", flush=True)
sys.stdin.readline()
