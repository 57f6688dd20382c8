"""One of each kind of holder. A comment `holder:` gives the right answer for the line above it."""

import asyncio
import atexit
import collections
import contextvars
import dataclasses
import functools
import gc
import queue
import signal
import sys
import threading
import weakref

import numpy
import torch
import vramtrace
from torch import nn
from torch.utils.checkpoint import checkpoint

device = sys.argv[1]
gc.disable()
# Not a function of this file, so that each caller's line is a site.
new = functools.partial(torch.zeros, 64, 64, device=device)


class Box:
    pass


class Slotted:
    __slots__ = ("kept", "unset")


@dataclasses.dataclass
class Link:
    value: object
    next: object


class Registry:
    entries = []


class Listener:
    def notify(self):
        pass


Pair = collections.namedtuple("Pair", "left right")

plain = new()
# holder: plain
box = Box()
box.inner = Box()
box.inner.kept = new()
# holder: box.inner.kept
slotted = Slotted()
slotted.kept = new()
# holder: slotted.kept
history = [{"logits": new(), "step": step} for step in range(2000 if device == "cuda" else 20)]
# holder: history[*]['logits']
by_request = {f"request-{number}": new() for number in range(3)}
# holder: by_request[*]
as_keys = {new(): None}
# holder: as_keys.keys()[*]
members = {new()}
# holder: members[*]
recent = collections.deque([new()], maxlen=4)
# holder: recent[*]
ordered = collections.OrderedDict(best=new())
# holder: ordered['best']
pair = Pair(None, new())
# holder: pair.right
second = ("label", new())
# holder: second[1]
hostile = {'\x1b[31m"<b>\ud800': new()}
# holder: hostile['\x1b[31m"<b>\ud800']
Registry.entries.append(new())
# holder: Registry.entries[*]
chain = None
for _ in range(500):
    chain = Link(new(), chain)
    # holder: chain(.next)*.value
later = functools.partial(print, end=new())
# holder: later.keywords['end']
listener = Listener()
listener.state = new()
# holder: callbacks[*].__self__.state
callbacks = [listener.notify]
del listener
waiting = queue.Queue()
waiting.put(new())
# holder: waiting.queue[*]
per_thread = threading.local()
per_thread.scratch = new()
# holder: per_thread.scratch
storage = new().untyped_storage()
# holder: storage
rows = [new()[0] for _ in range(3)]
# holder: rows[*] -> view of a larger tensor
with torch.inference_mode():
    inferred = new()[:2]
    # holder: inferred -> view of a larger tensor
current = contextvars.ContextVar("current")
current.set([new()])
# holder: <a thread's context> -> context variable current[*]
listeners = [Listener() for _ in range(3)]
listeners[0].state = new()
# holder: <atexit callbacks>[*].__self__ -> <Listener>.state
atexit.register(listeners[0].notify)
listeners[1].state = new()
# holder: signal.getsignal(10).__self__ -> <Listener>.state
signal.signal(signal.SIGUSR1, listeners[1].notify)
listeners[2].state = new()
# holder: weakref.finalize._registry[*].func.__self__ -> <Listener>.state
weakref.finalize(listeners[2], listeners[2].notify)
del listeners
column = numpy.empty((2, 2), object)
column[1, 1] = new()
# holder: column.base[*]
column = column[1]
untracked = (numpy.empty(1, object), 1)
untracked[0][0] = new()
# holder: untracked[0][*]
gc.collect()


def make_reader():
    table = new()
    # holder: reader -> closure: table
    return lambda: table


reader = make_reader()


def remember(seen=[]):  # noqa: B006
    seen.append(new())
    # holder: remember -> __defaults__: seen[*]


remember()


@functools.cache
def mask(size):
    return new()
    # holder: mask -> lru_cache[*]


@functools.lru_cache(maxsize=8)
def table(size):
    return new()
    # holder: table -> lru_cache[*]


for size in range(3):
    mask(size)
    table(size)


def batches():
    shuffled = new()
    # holder: loader -> batches(): shuffled
    yield from range(len(shuffled))


loader = batches()
next(loader)


async def respond():
    reply = new()
    # holder: suspended -> respond(): reply
    await asyncio.sleep(0)
    return reply


suspended = respond()
suspended.send(None)


def attempt():
    batch = new()
    # holder: failures[*].__cause__.__traceback__ -> attempt(): batch
    raise MemoryError(len(batch))


failures = []
try:
    try:
        attempt()
    except MemoryError as error:
        raise RuntimeError from error
except RuntimeError as error:
    failures.append(error)

# Two holders, and a path that only looks like a second one.
first_list = [new() for _ in range(4)]
# holder: first_list[*] also box.second_list[*]
box.second_list = list(first_list)
box.same_history = history

weight = new(requires_grad=True)
# holder: weight
box.total = 0
for _ in range(4):
    loss = torch.tanh(weight)
    # holder: box.total -> autograd graph -> saved for backward
    loss = loss.sum()
    box.total = box.total + loss


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(new())
        # holder: scaled -> autograd graph -> saved for backward
        ctx.extra = new()
        # holder: scaled -> autograd graph -> ctx.extra
        return x.sum()


scaled = Scale.apply(weight)
with torch.autograd.graph.saved_tensors_hooks(lambda tensor: [tensor.detach()], lambda packed: packed[0]):
    packed = torch.sigmoid(weight)
    # holder: packed -> autograd graph -> packed by a saved-tensor hook[*]
    packed = packed.sum()
written = weight.clone()
written[:].mul_(new())
# holder: written -> autograd graph -> saved for backward


def scale_by(factor):
    return lambda gradient: gradient * factor


hooked = weight.neg()
hooked.register_hook(scale_by(new()))
# holder: hooked -> autograd graph -> hooks[*] -> closure: factor
hooked = hooked.sum()
kept_input = new(requires_grad=True)
# holder: recomputed -> autograd graph
recomputed = checkpoint(torch.sin, kept_input, use_reentrant=False).sum()
del kept_input


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(64, 64, bias=False, device=device) for _ in range(3))
        # holder: net.parameters() as parameter also optimizer.param_groups[*]['params'][*]
        self.register_buffer("average", new())
        # holder: net.buffers() as buffer


def hook_with(outputs):
    return lambda *_: outputs


net = Model()
net.layers[1].register_forward_hook(hook_with([new()]))
# holder: net.layers[*]._forward_hooks[*] -> closure: outputs[*]
optimizer = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.9, foreach=False)
net.layers[0].weight.grad = new()
# holder: net.parameters() -> .grad as gradient
optimizer.step()
# holder: optimizer.state[*]['momentum_buffer'] as optimizer_state


class Keep(torch.autograd.Function):
    @staticmethod
    def forward(ctx, _):
        ctx.output = new()
        # holder: reference cycle (<KeepBackward>.output.grad_fn): <KeepBackward>.output
        return ctx.output


def drop_cycles():
    Keep.apply(weight)
    parent, child = Box(), Slotted()
    parent.child, child.kept = child, parent
    parent.cache = [new()]
    # holder: reference cycle (<Box>.child.kept): <Box>.cache[*]
    x = new(requires_grad=True)
    # holder: a tensor's .grad -> autograd graph -> the same tensor (a cycle in C++)
    x.grad = x * 2
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: tensor, lambda tensor: tensor):
        torch.sigmoid(weight)
        # holder: a tensor -> autograd graph -> packed by a saved-tensor hook -> the same tensor (a cycle in C++)  # noqa: E501


drop_cycles()
ready, done = threading.Event(), threading.Event()


def worker():
    pending = [new()]
    # holder: worker(): pending[*]
    ready.set()
    done.wait()
    return pending


def save_report():
    vramtrace.report().save(sys.argv[2])


def main():
    local = Box()
    local.state = new()
    # holder: main(): local.state
    captured = new()
    # holder: main(): captured
    thread = threading.Thread(target=worker)
    thread.start()
    ready.wait()
    for _ in [[new()]]:
        # holder: main(): _[*]
        for _nameless in iter([None, new()]):
            # holder: main(): <unnamed list_iterator> -> inside list_iterator[*]
            save_report()
            break
    done.set()
    thread.join()
    return lambda: captured


main()
suspended.close()
