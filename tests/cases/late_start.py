import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true")
parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
parser.add_argument("--steps", type=int, default=60)
args = parser.parse_args()
device = torch.device(args.device)
torch.manual_seed(0)

net = nn.Linear(256, 256).to(device)
optimizer = torch.optim.Adam(net.parameters())
hard_examples = []
for step in range(args.steps):
    batch = torch.randn(128, 256, device=device)
    loss = net(batch).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step >= 40:
        hard_examples.append(batch.cpu() if args.fixed else batch)
    print("step", step)
