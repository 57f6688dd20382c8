import argparse
import copy

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true")
parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
parser.add_argument("--steps", type=int, default=8)
args = parser.parse_args()
device = torch.device(args.device)
torch.manual_seed(0)

net = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 256)).to(device)
optimizer = torch.optim.SGD(net.parameters(), lr=0.01, momentum=0.9)
history = []
for step in range(args.steps):
    for _ in range(10):
        loss = net(torch.randn(32, 256, device=device)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    history.append({"epoch": step, "weights": copy.deepcopy(net.state_dict())})
    if args.fixed:
        del history[:-2]
    print("step", step)
