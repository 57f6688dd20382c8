"""Just after a walk has found them, lets go of a tensor and a storage that no Python reference keeps."""

import sys

import torch
import vramtrace

weight = torch.ones(1 << 20, device="cuda", requires_grad=True)
values = torch.ones(1 << 20, device="cuda")
vramtrace.report()
weight.grad = torch.ones_like(weight)
values.untyped_storage()
awaited = ["builtins.id", "gc.get_objects"]


def listen(event, _):
    if awaited and event == awaited[-1] and awaited.pop() == "builtins.id":
        weight.grad = None
        values.set_()
        print("dropped")


sys.addaudithook(listen)
vramtrace.report()
print("freed", torch.cuda.memory_allocated() == weight.nbytes)
