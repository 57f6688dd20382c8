import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true")
parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
parser.add_argument("--steps", type=int, default=14)
args = parser.parse_args()
device = torch.device(args.device)
torch.manual_seed(0)

net = nn.Linear(256, 256).to(device)
ranges = []
for step in range(args.steps):
    with torch.no_grad():
        output = net(torch.randn(256, 256, device=device))
    ranges.append(output.max().item() if args.fixed else output)
    print("step", step)

optimizer = torch.optim.Adam(net.parameters())
for _ in range(50):
    loss = net(torch.randn(64, 256, device=device)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
