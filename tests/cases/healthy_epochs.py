import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true")
parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
parser.add_argument("--steps", type=int, default=3)
args = parser.parse_args()
device = torch.device(args.device)
torch.manual_seed(0)


@torch.no_grad()
def evaluate():
    outputs = []
    for batch in held_out:
        outputs.append(net(batch))
    return torch.cat(outputs).mean().item()


net = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 8)).to(device)
optimizer = torch.optim.AdamW(net.parameters())
batches = []
for _ in range(24):
    batches.append(torch.randn(32, 64, device=device) / 255)
held_out = [torch.randn(32, 64, device=device) for _ in range(10)]

for step in range(args.steps):
    losses, pending = [], []
    for batch in batches:
        pending.append(net(batch).square().mean())
        losses.append(pending[-1].detach())
        if len(pending) == 8:
            sum(pending).backward()
            pending.clear()
            optimizer.step()
            optimizer.zero_grad()
    print("step", step, torch.stack(losses).mean().item(), evaluate())
evaluate()
