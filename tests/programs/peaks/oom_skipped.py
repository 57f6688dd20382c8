import sys

import torch

net = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 8192)).cuda()
kept, skipped = [], 0
for _ in range(int(sys.argv[1]) if sys.argv[1:] else 100):
    batch = torch.randn(6144, 64, device="cuda")
    try:
        out = net(batch)
        out.sum().backward()
        kept.append(out.detach())
    except torch.OutOfMemoryError:
        skipped += 1
print("skipped", skipped)
