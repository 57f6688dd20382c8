import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true")
parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
parser.add_argument("--steps", type=int, default=20)
args = parser.parse_args()
device = torch.device(args.device)
torch.manual_seed(0)


def plot_later(picture):
    if args.fixed:
        picture = picture.cpu()
    return lambda: picture.mean().item()


net = nn.Conv2d(3, 4, 3, padding=1).to(device).requires_grad_(False)
at_the_end = []
for step in range(args.steps):
    picture = net(torch.randn(1, 3, 128, 128, device=device))
    at_the_end.append(plot_later(picture))
    print("step", step)
