"""Walks from the middle of `weight.grad = None`, when the gradient is gone but the pointer to it is not."""

import weakref

import torch
import vramtrace


def holders():
    return sorted(finding["holder"] for finding in vramtrace.report().findings if finding["holder"])


weight = torch.ones(1 << 20, device="cuda", requires_grad=True)
other = torch.ones(1 << 20, device="cuda", requires_grad=True)
other.grad = torch.ones_like(other)
print(holders())
for name in ("grad", "_grad"):
    base = torch.ones(1 << 20, device="cuda")
    weight.grad = base[:]
    weakref.finalize(base, lambda: print(holders()))
    del base
    setattr(weight, name, None)
