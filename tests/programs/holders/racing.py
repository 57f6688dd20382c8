"""Threads that change tensors, graphs and frames in every way, while the main thread asks for walks."""

import sys
import threading
import warnings

import torch
import vramtrace
from torch import nn
from torch.utils.checkpoint import checkpoint


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(context, values):
        context.save_for_backward(values)
        context.extra = values + 1
        return values * 2

    @staticmethod
    def backward(context, gradient):
        return gradient * 2


def fresh(**options):
    return torch.ones(256, device="cuda", **options)


def clear_gradients():
    weights = [fresh(requires_grad=True) for _ in range(20)]
    while True:
        for weight in weights:
            weight.grad = fresh()
        for weight in weights:
            weight.grad = None
        yield


def train():
    model = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8)).cuda()
    optimizer = torch.optim.Adam(model.parameters())
    while True:
        inputs = torch.ones(4, 8, device="cuda", requires_grad=True)
        for is_reentrant in (False, True):
            loss = Doubled.apply(checkpoint(model, inputs, use_reentrant=is_reentrant)).sum()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        yield


def drop_graphs():
    weight = fresh(requires_grad=True)
    while True:
        result = Doubled.apply(weight * fresh())
        result *= fresh()
        view = result[:8]
        view.mul_(weight[:8])
        result.retain_grad()
        result.sum().backward(create_graph=True)
        del weight.grad
        result.detach_()
        with torch.autograd.graph.saved_tensors_hooks(lambda saved: [saved + 0], lambda packed: packed[0]):
            result = weight * weight
        yield


def replace_storage():
    values, weight = fresh(), nn.Parameter(fresh())
    while True:
        values.untyped_storage()
        values.set_(fresh())
        values.resize_(1024)
        values.untyped_storage().resize_(0)
        values.untyped_storage().resize_(4096)
        weight.data = fresh()
        yield


def change_sparse():
    values = torch.eye(8).to_sparse()
    while True:
        values.add_(torch.eye(8).to_sparse())
        values.zero_()
        yield


def leave_frames():
    def produce():
        for _ in range(3):
            kept = fresh()
            yield kept

    def fail(kept):
        raise ValueError([kept, *produce()])

    while True:
        try:
            fail(next(produce()))
        except ValueError:
            yield


def work(job):
    for _ in job():
        if is_over.is_set():
            return ended.append(job)


warnings.simplefilter("ignore")
sys.setswitchinterval(1e-4)
is_over, ended = threading.Event(), []
jobs = [clear_gradients, train, drop_graphs, replace_storage, change_sparse, leave_frames]
jobs = [job for job in jobs if job.__name__ in sys.argv[2:]] or jobs
next(train())
threads = [threading.Thread(target=work, args=[job]) for job in jobs]
for thread in threads:
    thread.start()
seen = 0
for number in range(int(sys.argv[1])):
    # No earlier picture can have seen this tensor at this depth.
    marker = torch.ones(1 << 20, device="cuda")
    for _ in range(number % 3):
        marker = [marker]
    now = vramtrace.report().to_dict()["processes"][0]["now"]
    seen += "marker" + "[*]" * (number % 3) in [finding["holder"] for finding in now["findings"]]
is_over.set()
for thread in threads:
    thread.join()
print("all ended" if len(ended) == len(jobs) else "some failed", "after", seen, "walks")
