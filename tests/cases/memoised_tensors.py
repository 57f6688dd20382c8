import argparse
import functools

import torch

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true")
parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
parser.add_argument("--steps", type=int, default=20)
args = parser.parse_args()
device = torch.device(args.device)
torch.manual_seed(0)


@functools.lru_cache(maxsize=1 if args.fixed else None)
def causal_mask(like):
    return torch.ones(len(like), len(like), device=device).tril_()


for step in range(args.steps):
    tokens = torch.randn(512, 64, device=device)
    scores = (tokens @ tokens.T) * causal_mask(tokens)
    print("step", step)
