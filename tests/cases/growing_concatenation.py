import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true")
parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
parser.add_argument("--steps", type=int, default=24)
args = parser.parse_args()
device = torch.device(args.device)
torch.manual_seed(0)

encoder = nn.Linear(64, 128).to(device).requires_grad_(False)
bank = torch.empty(0, 128, device=device)
for step in range(args.steps):
    features = encoder(torch.randn(64, 64, device=device))
    bank = bank[-128:] if args.fixed else bank
    bank = torch.cat([bank, features])
    print("step", step, len(bank))
