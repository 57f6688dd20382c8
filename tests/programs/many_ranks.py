"""Three ranks work alike, and one of them also keeps every output."""

import torch
import torch.distributed as dist
from torch import nn

dist.init_process_group("gloo")
net = nn.Linear(256, 256).cuda()
outputs = []
for _ in range(12):
    with torch.no_grad():
        output = net(torch.randn(256, 256, device="cuda"))
    dist.all_reduce(output.sum().cpu())
    if dist.get_rank() == 2:
        outputs.append(output)
dist.destroy_process_group()
