"""Sets every trap that a careless walk would spring, has walks happen, and prints what it saw."""

import gc
import json
import sys
import threading
import warnings
import weakref

import torch
import vramtrace
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

sprung = []
seen = {}


def new(**options):
    return torch.zeros(64, 64, device="cuda", **options)


def walk():
    # A mark asks for a walk, which comes as a pending call.
    vramtrace.mark("walk")


def trap(name):
    def spring(*_):
        sprung.append(name)
        raise AssertionError(name)

    return spring


class Meta(type):
    __hash__, __eq__, __repr__ = trap("class hash"), trap("class eq"), trap("class repr")
    __getattr__ = trap("class getattr")
    __name__ = __mro__ = property(trap("class property"))


class Hostile(metaclass=Meta):
    __getattribute__, __getattr__ = trap("getattribute"), trap("getattr")
    __repr__, __str__, __bool__, __len__ = trap("repr"), trap("str"), trap("bool"), trap("len")
    __eq__, __iter__ = trap("eq"), trap("iter")
    __class__ = lazy = property(trap("property"))
    __hash__ = object.__hash__


class Plain:
    def __init__(self, kept):
        self.kept = kept


class HostileDict(dict):
    items = keys = values = __iter__ = __getitem__ = __len__ = trap("dict method")


class HostileList(list):
    __iter__ = __getitem__ = __len__ = trap("list method")


class HostileTensor(torch.Tensor):
    grad = grad_fn = property(trap("tensor property"))

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        sprung.append(f"torch function {function}")


class Wrapper(torch.Tensor):
    @staticmethod
    def __new__(cls, inner):
        made = torch.Tensor._make_wrapper_subclass(
            cls, inner.shape, device=inner.device, dispatch_sizes_strides_policy="sizes", dispatch_layout=True
        )
        made.inner = inner
        return made

    __torch_dispatch__ = classmethod(trap("torch dispatch"))


class Functions(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        sprung.append(f"function mode {function}")
        return function(*args, **(kwargs or {}))


class Dispatches(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        sprung.append(f"dispatch mode {function}")
        return function(*args, **(kwargs or {}))


hostile = Hostile()
object.__setattr__(hostile, "kept", new())
hostile_keys = {Hostile(): new()}
hostile_dict = HostileDict(kept=new())
hostile_list = HostileList([new()])
hostile_tensor = torch.Tensor._make_subclass(HostileTensor, new(), True)
wrapper = Wrapper(new())
sparse = torch.sparse_coo_tensor(
    torch.zeros(1, 512, dtype=torch.long, device="cuda"), new()[:8].flatten(), (4,), check_invariants=False
)
meta = torch.empty(3, device="meta")

weight = new(requires_grad=True)
with torch.autograd.graph.saved_tensors_hooks(lambda tensor: tensor.detach(), trap("unpack hook")):
    hooked = weight.exp().sum()

forwards = []
checkpointed = [
    checkpoint(lambda x: forwards.append(None) or x.sin().cos(), weight, use_reentrant=reentrant).sum()
    for reentrant in (False, True)
]

source = new()
lazy = torch._lazy_clone(source)

base = weight * 2
stale_view, stale_pieces = base[0], base.unbind()
base.mul_(2)

not_a_leaf = weight * 3


def frees_its_local():
    local = new()
    alive = weakref.ref(local)
    walk()
    del local
    return alive() is None


def collections_in(work):
    count = [0]
    gc.callbacks.append(lambda *_: count.__setitem__(0, count[0] + 1))
    work()
    gc.callbacks.pop()
    return count[0]


def change_in_count():
    gc.collect()
    kept = [set() for _ in range(300)]
    before = gc.get_count()
    walk()
    after = gc.get_count()
    return abs(after[0] - before[0]) < 3 and after[1:] == before[1:] and bool(kept)


def code_that_ran():
    """Functions that were called on any thread, and audit events, apart from those of asking for the walk."""
    ran = []

    def note(frame, event, _):
        code = frame.f_code
        if event == "call" and code.co_name != "walk" and "/vramtrace/" not in code.co_filename:
            ran.append(code.co_name)

    sys.addaudithook(lambda event, _: ran.append(event) if event.startswith(("gc", "sys._c", "im")) else None)
    threading.setprofile(note)
    sys.setprofile(note)
    walk()
    sys.setprofile(None)
    threading.setprofile(None)
    return list(ran)


def changes_objects():
    """Reading an instance's `__dict__`, a gradient or a node from Python would make an object that lasts."""
    gc.collect()
    kept = [hostile, weight, hooked, Plain(new())]
    counts, objects = [sys.getrefcount(one) for one in kept], len(gc.get_objects())
    walk()
    return objects != len(gc.get_objects()) or counts != [sys.getrefcount(one) for one in kept]


warnings.showwarning = lambda message, *_: sprung.append(str(message))
warnings.simplefilter("always")
walk()
sequence, allocated = torch.autograd._get_sequence_nr(), torch.cuda.memory_allocated()
torch.cuda.reset_peak_memory_stats()
with Functions(), Dispatches():
    walk()
seen["nodes made"] = torch.autograd._get_sequence_nr() - sequence
seen["allocated"] = torch.cuda.max_memory_allocated() - allocated
seen["lazy clone is lazy"] = torch._C._is_cow_tensor(lazy)
seen["forward passes"] = len(forwards)
seen["local is freed"] = frees_its_local()
gc.collect()
seen["collections"] = collections_in(walk)
seen["garbage left"] = gc.collect()
seen["count is kept"] = change_in_count()
seen["collector is on"] = gc.isenabled()
gc.disable()
walk()
seen["collector stays off"] = not gc.isenabled()
seen["ran"] = code_that_ran()
seen["objects changed"] = changes_objects()
# Had a walk refreshed the view, its node would be older than this one, or from another thread's count.
newer = (weight * 1).grad_fn._sequence_nr()
seen["view was stale"] = stale_view.grad_fn._sequence_nr() > newer
seen["sprung"] = sprung
seen["memory"] = torch.cuda.memory_allocated()
print(json.dumps(seen))
vramtrace.report().save(sys.argv[1])
