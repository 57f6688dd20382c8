import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true")
parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
parser.add_argument("--steps", type=int, default=10)
args = parser.parse_args()
device = torch.device(args.device)
torch.manual_seed(0)


def train(rate):
    net = nn.Linear(256, 1).to(device)
    optimizer = torch.optim.SGD(net.parameters(), lr=rate)
    for batch in corpus[: 6 * 64].split(64):
        loss = net(batch).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return loss.item() if args.fixed else loss.detach()


corpus = torch.empty(3 << 20, 256, device=device)
scores = {}
for step in range(args.steps):
    scores[f"trial {step}"] = train(0.1 / (step + 1))
    print("step", step)
