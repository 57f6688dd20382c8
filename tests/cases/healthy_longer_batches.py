import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true")
parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
parser.add_argument("--steps", type=int, default=30)
args = parser.parse_args()
device = torch.device(args.device)
torch.manual_seed(0)

net = nn.Sequential(nn.Embedding(100, 64), nn.Linear(64, 100)).to(device)
optimizer = torch.optim.Adam(net.parameters())
for step in range(args.steps):
    words = torch.randint(100, (8, 16 + 16 * step), device=device)
    tokens = torch.cat([words.new_zeros(8, 1), words], dim=1)
    logits = net(tokens)
    loss = nn.functional.cross_entropy(logits.flatten(0, 1), tokens.flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print("step", step)
