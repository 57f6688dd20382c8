import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true")
parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
parser.add_argument("--steps", type=int, default=40)
args = parser.parse_args()
device = torch.device(args.device)
torch.manual_seed(0)

net = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64)).to(device)
inputs = torch.randn(256, 64, device=device)
samples = []
for step in range(args.steps):
    samples.append(net(inputs))
    if args.fixed:
        samples.clear()
    print("step", step)
