"""Walks around threads, forks, errors in backward, running out of memory and shutting down."""

import os
import sys
import threading

import torch
import vramtrace


class Failing(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        raise ValueError("from backward")


def errors_pass_through(weight):
    try:
        Failing.apply(weight).sum().backward()
    except ValueError as error:
        print(error)
    total = weight.exp().sum()
    total.backward()
    try:
        total.backward()
    except RuntimeError as error:
        print(str(error)[:43])
    weight.grad = None


def walk_inside_backward(weight):
    hidden = weight.tanh()
    hidden.register_hook(lambda gradient: print("recorded in backward", vramtrace.report().recorded))
    hidden.sum().backward()
    weight.grad = None


def serve():
    """The main thread only waits for this one, so no pending call runs."""
    replies = []
    for _ in range(12):
        replies.append(torch.zeros(1 << 16, device="cuda"))  # the worker's leak
    vramtrace.report().save(sys.argv[2])


def fork():
    child = os.fork()
    if child == 0:
        vramtrace.mark("in the child")
        sys.stdout.flush()
        os._exit(0 if vramtrace.report().recorded else 1)
    print("child", os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


def main():
    weight = torch.zeros(256, 256, device="cuda", requires_grad=True)
    server = threading.Thread(target=serve)
    server.start()
    server.join()
    errors_pass_through(weight)
    walk_inside_backward(weight)
    sys.stdout.flush()
    fork()

    scaled = weight * 3  # the forward line
    scaled.sum().backward()  # the call of backward
    vramtrace.report().save(sys.argv[1])

    hoard = [torch.empty(600 << 20, dtype=torch.uint8, device="cuda")]
    try:
        hoard.append(torch.empty(600 << 20, dtype=torch.uint8, device="cuda"))
    except torch.OutOfMemoryError:
        print("out of memory")


main()
