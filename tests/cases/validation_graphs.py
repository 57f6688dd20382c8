import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true")
parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
parser.add_argument("--steps", type=int, default=12)
args = parser.parse_args()
device = torch.device(args.device)
torch.manual_seed(0)


def train(net):
    optimizer = torch.optim.Adam(net.parameters())
    for _ in range(40):
        loss = net(torch.randn(64, 256, device=device)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def validate(net):
    error = 0.0
    for step in range(args.steps):
        with torch.set_grad_enabled(not args.fixed):
            error = error + net(torch.randn(256, 256, device=device)).mean()
        print("step", step)
    return error.item()


model = nn.Sequential(nn.Linear(256, 512), nn.Tanh(), nn.Linear(512, 1)).to(device)
train(model)
validate(model)
