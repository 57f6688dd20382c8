import argparse
import functools
import random

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true")
parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
parser.add_argument("--steps", type=int, default=150)
args = parser.parse_args()
device = torch.device(args.device)
torch.manual_seed(0)


@functools.cache
def positions(length):
    return torch.randn(length, 64, device=device)


net = nn.Linear(64, 64).to(device).requires_grad_(False)
draw = random.Random(0)
for step in range(args.steps):
    length = 16 * draw.randint(1, 24)
    output = net(torch.randn(length, 64, device=device) + positions(length))
    print("step", step)
