import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true")
parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
parser.add_argument("--steps", type=int, default=16)
args = parser.parse_args()
device = torch.device(args.device)
torch.manual_seed(0)


def ablate(layer):
    mask = torch.rand(256, 512, device=device)
    return layer.register_forward_hook(lambda module, inputs, output: output.mul_(mask))


net = nn.Sequential(nn.Linear(128, 512), nn.ReLU(), nn.Linear(512, 8)).to(device).requires_grad_(False)
for step in range(args.steps):
    handle = ablate(net[0])
    net(torch.randn(256, 128, device=device))
    if args.fixed:
        handle.remove()
    print("step", step)
