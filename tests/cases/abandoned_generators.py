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


def stream(net, prompt):
    state = net(prompt)
    for row in range(len(state)):
        yield state[row, 0].item()


net = nn.Linear(64, 1024).to(device).requires_grad_(False)
replies = []
for step in range(args.steps):
    replies.append(stream(net, torch.randn(128, 64, device=device)))
    next(replies[-1])
    if args.fixed:
        replies[-1].close()
    print("step", step)
