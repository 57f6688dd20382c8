import argparse

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true")
parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
parser.add_argument("--steps", type=int, default=12)
args = parser.parse_args()
device = torch.device(args.device)
torch.manual_seed(0)

blocks = nn.ModuleList(nn.Sequential(nn.Linear(128, 128), nn.GELU()) for _ in range(8)).to(device)
optimizer = torch.optim.Adam(blocks.parameters())
forwards = []
blocks[0].register_forward_pre_hook(lambda module, inputs: forwards.append(None))
for step in range(args.steps):
    hidden = torch.randn(64, 128, device=device)
    for block in blocks:
        hidden = checkpoint(block, hidden, use_reentrant=False)
    optimizer.zero_grad()
    hidden.square().mean().backward()
    optimizer.step()
    print("step", step)
assert len(forwards) == 2 * args.steps, "something besides backward recomputed the first block"
