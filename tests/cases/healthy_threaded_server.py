import argparse
import collections
import queue
import random
import threading

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true")
parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
parser.add_argument("--steps", type=int, default=60)
args = parser.parse_args()
device = torch.device(args.device)
torch.manual_seed(0)


def serve(requests):
    while (rows := requests.get()) is not None:
        with torch.no_grad():
            recent.append(net(torch.randn(rows, 128, device=device)))
        replies.put(rows)


net = nn.Sequential(nn.Linear(128, 256), nn.ReLU(), nn.Linear(256, 32)).to(device)
recent = collections.deque(maxlen=8)
replies = queue.Queue()
inboxes = [queue.Queue() for _ in range(6)]
workers = [threading.Thread(target=serve, args=[inbox]) for inbox in inboxes]
for worker in workers:
    worker.start()
draw = random.Random(0)
for step in range(args.steps):
    inboxes[step % len(inboxes)].put(draw.randint(1, 256))
    replies.get()
    print("step", step)
for inbox, worker in zip(inboxes, workers, strict=True):
    inbox.put(None)
    worker.join()
