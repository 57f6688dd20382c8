import argparse
import queue
import threading

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true")
parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
parser.add_argument("--steps", type=int, default=24)
args = parser.parse_args()
device = torch.device(args.device)
torch.manual_seed(0)


def serve(net):
    while (rows := requests.get()) is not None:
        with torch.no_grad():
            reply = net(torch.randn(rows, 128, device=device))
        audit.put(reply.cpu() if args.fixed else reply)
        replies.put(reply.sum().item())
        del reply


requests, replies, audit = queue.Queue(), queue.Queue(), queue.Queue()
worker = threading.Thread(target=serve, args=[nn.Linear(128, 512).to(device)])
worker.start()
for step in range(args.steps):
    requests.put(128)
    replies.get()
    print("step", step)
requests.put(None)
worker.join()
