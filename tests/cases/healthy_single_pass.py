import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true")
parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
parser.add_argument("--steps", type=int, default=1)
args = parser.parse_args()
device = torch.device(args.device)
torch.manual_seed(0)

layers = [layer for _ in range(24) for layer in (nn.Linear(256, 256), nn.ReLU())]
net = nn.Sequential(*layers).to(device)
for step in range(args.steps):
    output = net(torch.randn(64, 256, device=device))
    print("step", step)
