"""Holders inside PyTorch and the standard library. test_remedies.py says how it is cut into programs."""

import atexit
import contextlib
import functools
import itertools
import logging.handlers
import queue
import sys
import unittest.mock
import weakref

import torch
from torch import nn
from torch.nn.utils import prune

FOLLOWED, N, STEPS = False, 3, 24
net = nn.Linear(256, 256).cuda()


def batch():
    return torch.randn(256, 256, device="cuda")


# %% create_graph: torch.autograd.grad(..., create_graph=True)
for _ in range(STEPS):
    x = batch().requires_grad_()
    if FOLLOWED:
        torch.autograd.grad(x.pow(3).sum(), x, create_graph=True)
    else:
        x.pow(3).sum().backward(create_graph=True)

# %% a_pack_hook: use tensor.detach() there
for _ in range(STEPS):
    with torch.autograd.graph.saved_tensors_hooks(lambda t: t.detach() if FOLLOWED else t, lambda t: t):
        net(batch()).exp()


# %% an_output_on_ctx: ctx.save_for_backward()
class Exp(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        y = x.exp()
        if FOLLOWED:
            ctx.save_for_backward(y)
        else:
            ctx.y = y
        return y

    @staticmethod
    def backward(ctx, gradient):
        return gradient * (ctx.saved_tensors[0] if FOLLOWED else ctx.y)


for _ in range(STEPS):
    Exp.apply(net(batch())).sum().backward()

# %% hooks: a hook is registered on net again
for _ in range(STEPS):
    handle = net.register_forward_hook(functools.partial(lambda mask, _, __, out: out * mask, batch()))
    net(batch())
    # fix here


# %% hooks_with_a_list_each: a hook is registered on net again
def explain(x):
    seen = []
    handle = net.register_forward_hook(lambda _, __, out: seen.append(out))
    net(x)
    # fix here
    return handle


for _ in range(STEPS):
    explain(batch())


# %% an_optimizer: optimizer is given new parameters
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for _ in range(STEPS):
    x = batch().requires_grad_()
    if FOLLOWED:
        optimizer = torch.optim.SGD([x], lr=0.1)
    else:
        optimizer.add_param_group({"params": [x]})
    net(x).sum().backward()
    optimizer.step()

# %% autocast: pass cache_enabled=False
with torch.autocast("cuda", cache_enabled=not FOLLOWED):
    for _ in range(STEPS):
        net(batch().requires_grad_()).sum().backward()


# %% a_stream_for_each_call: make one stream and reuse it
stream = torch.cuda.Stream()
for _ in range(STEPS):
    with torch.cuda.stream(stream if FOLLOWED else torch.cuda.Stream()):
        torch.zeros(1 << 22, device="cuda")

# %% a_workspace_for_each_stream: reuse threads and streams
stream = torch.cuda.Stream()
for _ in range(STEPS):
    with torch.cuda.stream(stream if FOLLOWED else torch.cuda.Stream()):
        batch() @ batch()

# %% a_workspace: _cuda_clearCublasWorkspaces
batch() @ batch()
# fix here
for _ in range(STEPS):
    batch()

# %% the_pinned_cache --host: _host_emptyCache
copies = [torch.ones(1 << 22, device="cuda").to("cpu", non_blocking=True) for _ in range(3)]
torch.cuda.synchronize()
del copies
# fix here
for _ in range(STEPS):
    batch()

# %% a_graph_for_each_call: pass one pool= to all graphs
graphs, pool, x = [], torch.cuda.graph_pool_handle(), batch()
for _ in range(STEPS):
    graphs.append(torch.cuda.CUDAGraph())
    with torch.cuda.graph(graphs[-1], pool=pool if FOLLOWED else None):
        x.repeat(8, 8)


# %% atexit_callbacks: atexit.unregister
class Run:
    def __init__(self):
        self.x = batch()
        atexit.register(self.close)

    def close(self):
        atexit.unregister(self.close)


for _ in range(STEPS):
    run = Run()
    if FOLLOWED:
        run.close()


# %% finalizers: weakref.finalize
class Run:
    def __init__(self):
        self.x = batch()
        weakref.finalize(self, repr, "run" if FOLLOWED else self)


for _ in range(STEPS):
    Run()


# %% pruning_masks: prune.remove(module, name)
for _ in range(STEPS):
    if FOLLOWED and prune.is_pruned(net):
        prune.remove(net, "weight")
    prune.custom_from_mask(net, "weight", batch().sign())
    net(batch())

# %% weak_keys: leave the key out of the value
table = weakref.WeakKeyDictionary()
for _ in range(STEPS):
    key = nn.Identity()
    table[key] = (batch(), None if FOLLOWED else key)

# %% an_exit_stack: `stack.close()`
stack = contextlib.ExitStack()
for _ in range(STEPS):
    stack.callback(id, batch())
    # fix here


# %% a_cycled_loader: while True: yield from loader
class Loader:
    def __iter__(self):
        return (batch() for _ in range(1000))


def again_and_again(loader):
    while True:
        yield from loader


batches = again_and_again(Loader()) if FOLLOWED else itertools.cycle(Loader())
for _ in range(STEPS):
    net(next(batches)).sum().backward()

# %% a_tee: del the one that lags
batches, spare = itertools.tee(batch() for _ in range(20 * STEPS))
if FOLLOWED:
    del spare
for x in batches:
    net(x)


# %% a_functools_cache: `@functools.lru_cache(maxsize=N)`
# fix instead
@functools.cache
def mask(like):
    return torch.ones_like(like)


for _ in range(STEPS):
    mask(batch())

# %% logged_tensors: log a number or an f-string
log = logging.getLogger("training")
log.addHandler(logging.handlers.MemoryHandler(capacity=10_000))
for _ in range(STEPS):
    x = batch()
    log.warning("input %s", x.sum().item() if FOLLOWED else x)

# %% a_queue_of_objects: more is put in jobs than is taken out
jobs = queue.Queue()
for _ in range(STEPS):
    jobs.put(functools.partial(print, batch()))
    if FOLLOWED:
        jobs.get()

# %% a_mock: `plot.reset_mock()`
plot = unittest.mock.Mock()
for _ in range(STEPS):
    plot(batch())
    # fix here


# %% the_last_exception: traceback.clear_frames
def attempt():
    x = torch.zeros(1 << 22, device="cuda")
    raise ValueError(len(x))


try:
    attempt()
except ValueError:
    # As a prompt does.
    sys.ps1, (sys.last_type, sys.last_value, sys.last_traceback) = ">>> ", sys.exc_info()
# fix here
for _ in range(STEPS):
    net(batch())
