import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true")
parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
parser.add_argument("--steps", type=int, default=100)
args = parser.parse_args()
device = torch.device(args.device)
torch.manual_seed(0)

net = nn.Linear(256, 256).to(device)
optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
gallery = []
for step in range(args.steps):
    loss = net(torch.randn(32, 256, device=device)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 5 == 0:
        sample = torch.randn(640, 256, device=device)
        gallery.append(sample.cpu() if args.fixed else sample)
    print("step", step)
