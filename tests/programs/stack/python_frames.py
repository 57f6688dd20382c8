"""Allocates from many kinds of Python frame, and prints the stack that Python itself gives for each block.

Every block has a size of its own and is never freed. ctypes releases the GIL for each call.
"""

import asyncio
import ctypes
import json
import os
import sys
import threading

cuda = ctypes.CDLL("libcuda.so.1")
context, pointer = ctypes.c_void_p(), ctypes.c_uint64()
assert cuda.cuInit(0) == 0 and cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
expected = {}


def callers():
    frame, stack = sys._getframe(1), []
    while frame:
        stack.append([frame.f_code.co_filename, frame.f_code.co_name, frame.f_lineno])
        frame = frame.f_back
    return stack


def allocate():
    size = 512 * (len(expected) + 1)
    cuda.cuCtxSetCurrent(context)
    expected[size], status = callers(), cuda.cuMemAlloc_v2(ctypes.byref(pointer), ctypes.c_size_t(size))
    assert status == 0


def recurse(depth):
    return recurse(depth - 1) if depth else allocate()


def generator():
    for _ in range(2):
        yield allocate()


def delegating():
    yield from generator()


async def coroutine():
    await asyncio.sleep(0)
    allocate()


class Thing:
    def __init__(self):
        allocate()

    def __getitem__(self, key):
        allocate()

    @property
    def value(self):
        return allocate()

    def __del__(self):
        allocate()


def specialised():
    """Runs often enough for the interpreter to rewrite each of these calls."""
    thing = Thing()
    return thing[0], thing.value, sorted([1], key=lambda _: allocate())


for _ in range(80):
    specialised()
recurse(20)
recurse(400)
list(delegating())
[allocate() for _ in range(2)]
asyncio.run(coroutine())
thread = threading.Thread(target=recurse, args=(3,))
thread.start()
thread.join()

# Each of these dies before the next is made, so they keep reusing the same few addresses.
for index in range(200):
    name = ["plain", "größe", "内存", "𠀀"][index % 4] + str(index)
    source = "\n" * (index % 7) + f"def {name}():\n    allocate()\n{name}()"
    scope = {"allocate": allocate}
    exec(compile(source, f"<{name}>", "exec"), scope)
    scope.clear()

print(json.dumps(expected), flush=True)
# A report on a program that exits normally is as of its last step, which would leave out the later blocks.
os._exit(0)
