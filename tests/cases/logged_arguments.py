import argparse
import logging.handlers

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true")
parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
parser.add_argument("--steps", type=int, default=20)
args = parser.parse_args()
device = torch.device(args.device)
torch.manual_seed(0)

log = logging.getLogger("training")
log.setLevel(logging.DEBUG)
log.propagate = False
log.addHandler(logging.handlers.MemoryHandler(capacity=10_000))

net = nn.Linear(128, 256).to(device).requires_grad_(False)
for step in range(args.steps):
    logits = net(torch.randn(256, 128, device=device))
    log.debug("logits: %s", logits.shape if args.fixed else logits)
    print("step", step)
