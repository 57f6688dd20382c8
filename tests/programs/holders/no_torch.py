"""Holders of the native heap, on any Python. Each buffer is too large for sampling to miss."""

import gc
import sys
import threading
import weakref

import vramtrace

SIZE = 24 << 20
gc.disable()


class Box:
    pass


def batches():
    shuffled = bytearray(SIZE)
    # holder: loader -> batches(): shuffled
    yield len(shuffled)


def attempt():
    batch = bytearray(SIZE)
    # holder: failure.__traceback__ -> attempt(): batch
    raise MemoryError(len(batch))


def drop_cycle():
    box = Box()
    box.me = box
    box.data = bytearray(SIZE)
    # holder: reference cycle (<Box>.me): <Box>.data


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
    ready, done = threading.Event(), threading.Event()
    thread = threading.Thread(target=worker, args=(ready, done))
    thread.start()
    ready.wait()
    vramtrace.mark("load the package's own imports")
    modules = set(sys.modules)
    gc.collect(0)
    drop_cycle()
    count = gc.get_count()[0]
    vramtrace.mark("walk")
    assert abs(gc.get_count()[0] - count) < 20
    assert set(sys.modules) == modules
    vramtrace.report().save(sys.argv[1])
    done.set()
    thread.join()
    alive = weakref.ref(local)
    del local
    assert alive() is None
    return lambda: (captured, argument)


loader = batches()
next(loader)
try:
    attempt()
except MemoryError as error:
    failure = error
main(bytearray(SIZE))
# holder: main(): argument
