"""Keeps one small result between large temporaries, which leaves holes in malloc's heap."""

import torch

kept = []
for _ in range(100):
    batch = torch.ones(1024, 1024)
    kept.append((batch * 2).sum(dim=0)[:16].clone())
