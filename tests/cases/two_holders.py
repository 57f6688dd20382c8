import argparse

import torch

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true")
parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
parser.add_argument("--steps", type=int, default=20)
args = parser.parse_args()
device = torch.device(args.device)
torch.manual_seed(0)


class Sample:
    __slots__ = ("number", "embedding")
    everything = []

    def __init__(self, number, embedding):
        self.number, self.embedding = number, embedding
        Sample.everything.append(self)


by_number = {}
for step in range(args.steps):
    vector = torch.randn(256, 256, device=device)
    by_number[step] = vector
    Sample(step, vector)
    if args.fixed:
        by_number.clear()
        Sample.everything.clear()
    print("step", step)
