"""Threads that train, convert, swap and drop modules while walks are forced.

The threads take turns, so that the peak is the same in every run. The walks come at any moment.
"""

import copy
import json
import sys
import threading
import weakref

import torch
import vramtrace
from torch import nn

ROUNDS = 6
finalised_on, outlived, allocated = set(), [], []


class Request:
    def __init__(self):
        self.cache = torch.ones(1 << 20, device="cuda")

    def __del__(self):
        finalised_on.add(threading.current_thread().name)


def new_model():
    return nn.Sequential(nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 512)).cuda()


def train():
    model = new_model()
    optimizer = torch.optim.Adam(model.parameters())
    while True:
        model(torch.ones(256, 512, device="cuda")).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        yield


def convert():
    model = new_model()
    while True:
        model.half().float().cpu().cuda()
        yield


def swap():
    first, second = new_model(), new_model()
    while True:
        # This refuses a tensor that anything else refers to.
        torch.utils.swap_tensors(first[0].weight, second[0].weight)
        first[2], second[2] = copy.deepcopy(second[2]), first[2]
        yield


def drop():
    while True:
        for make in (new_model, Request, lambda: torch.ones(1 << 22, device="cuda")):
            made = make()
            alive = weakref.ref(made)
            torch.ones(1, device="cuda")
            del made
            outlived.append(alive() is not None)
        yield


def work(job, mine, following):
    steps = job()
    for _ in range(ROUNDS):
        mine.acquire()
        next(steps)
        allocated.append(torch.cuda.memory_allocated())
        following.release()
    is_over.wait()


def walk_until_done():
    """Each report must find the marker where the one before did not."""
    walks = missed = 0
    while len(allocated) < ROUNDS * len(jobs):
        named = getattr(markers, ("even", "odd")[walks % 2] + "_marker")()
        walks += 1
        now = vramtrace.report().to_dict()["processes"][0]["now"]
        missed += named not in [finding["holder"] for finding in now["findings"]]
    return walks, missed


class Markers:
    def __init__(self):
        self.even, self.odd = torch.ones(1 << 18, device="cuda"), None

    def even_marker(self):
        self.even, self.odd = self.even if self.odd is None else self.odd, None
        return "markers.even"

    def odd_marker(self):
        self.odd, self.even = self.even, None
        return "markers.odd"


sys.setswitchinterval(1e-4)
markers, jobs, is_over = Markers(), [train, convert, swap, drop], threading.Barrier(5)
turns = [threading.Semaphore(number == 0) for number in range(len(jobs))]
threads = [
    threading.Thread(target=work, args=(job, turns[at], turns[(at + 1) % len(jobs)]), name=job.__name__)
    for at, job in enumerate(jobs)
]
for thread in threads:
    thread.start()
walks, missed = walk_until_done() if vramtrace.is_active() else (0, 0)
is_over.wait()
for thread in threads:
    thread.join()
same = {
    "allocated": allocated,
    "peak": torch.cuda.max_memory_allocated(),
    "finalised on": sorted(finalised_on),
    "outlived": sum(outlived),
}
print(json.dumps({"same": same, "walks": walks, "missed": missed}))
