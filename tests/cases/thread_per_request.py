import argparse
import os
import threading
import time

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true")
parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
parser.add_argument("--steps", type=int, default=40)
args = parser.parse_args()
device = torch.device(args.device)
torch.manual_seed(0)


def handle(number):
    with torch.no_grad():
        reply = net(torch.randn(128, 128, device=device))
    answered[number] = reply.cpu() if args.fixed else reply


net = nn.Sequential(nn.Linear(128, 256), nn.ReLU(), nn.Linear(256, 512)).to(device)
answered = {}
for step in range(args.steps):
    thread = threading.Thread(target=handle, args=[step])
    thread.start()
    thread.join()
    # A thread gives its cuBLAS handle back only after join(). Waiting makes every run allocate the same.
    while os.path.exists(f"/proc/self/task/{thread.native_id}"):
        time.sleep(0.001)
    print("step", step)
