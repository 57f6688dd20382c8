"""Holders of the native heap, on any Python. Each buffer is too large for sampling to miss."""

import atexit
import contextvars
import functools
import gc
import signal
import sys
import threading
import weakref

import vramtrace

SIZE = 24 << 20
gc.disable()


class Box:
    def close(self, *_):
        pass


def make_reader():
    table = bytearray(SIZE)
    # holder: reader -> closure: table
    return lambda: table


@functools.lru_cache(maxsize=2)
def mask(size):
    return bytearray(size)
    # holder: mask -> lru_cache[*]


def remember(seen=[]):  # noqa: B006
    seen.append(bytearray(SIZE))
    # holder: remember -> __defaults__: seen[*]


def batches():
    shuffled = bytearray(SIZE)
    # holder: loader -> batches(): shuffled
    yield len(shuffled)


def attempt():
    batch = bytearray(SIZE)
    # holder: failure.__traceback__ -> attempt(): batch
    raise MemoryError(len(batch))


def worker(ready, done):
    pending = [bytearray(SIZE)]
    # holder: worker(): pending[*]
    ready.set()
    done.wait()
    return pending


def main(argument):
    local = Box()
    local.text = b"x" * SIZE
    # holder: main(): local.text
    captured = bytearray(SIZE)
    # holder: main(): captured
    short_lived = Box()
    short_lived.data = bytearray(SIZE)
    alive = weakref.ref(short_lived)
    vramtrace.mark("load the package's own imports")
    modules = set(sys.modules)
    count = gc.get_count()[0]
    vramtrace.mark("walk")
    assert abs(gc.get_count()[0] - count) < 20
    assert set(sys.modules) == modules
    del short_lived
    assert alive() is None
    gc.collect()
    vramtrace.mark("again")
    assert gc.collect() == 0

    ready, done = threading.Event(), threading.Event()
    thread = threading.Thread(target=worker, args=(ready, done))
    thread.start()
    ready.wait()
    vramtrace.report().save(sys.argv[1])
    done.set()
    thread.join()
    return lambda: (captured, argument, local)


reader = make_reader()
mask(SIZE)
remember()
box = Box()
box.data = bytearray(SIZE)
# holder: <atexit callbacks>[*].__self__ -> <Box>.data
atexit.register(box.close)
box = Box()
vars(box)["data"] = bytearray(SIZE)
# holder: signal.getsignal(10).__self__ -> <Box>.data
signal.signal(signal.SIGUSR1, box.close)
box = Box()
box.itself, box.data = box, bytearray(SIZE)
# holder: box.data
per_thread = threading.local()
per_thread.scratch = bytearray(SIZE)
# holder: per_thread.scratch
contextvars.ContextVar("request").set({"body": bytearray(SIZE)})
# holder: <a thread's context> -> context variable request['body']
loader = batches()
next(loader)
try:
    attempt()
except MemoryError as error:
    failure = error
main(bytearray(SIZE))
# holder: main(): argument
