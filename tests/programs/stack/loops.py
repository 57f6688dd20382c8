"""Leaks in loops of many forms, with no framework. Each loop's line ends with its number of passes."""

import asyncio
import contextlib
import ctypes

cuda = ctypes.CDLL("libcuda.so.1")
context, pointer = ctypes.c_void_p(), ctypes.c_uint64()
assert cuda.cuInit(0) == 0 and cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
cuda.cuCtxSetCurrent(context)


def step():
    cuda.cuMemAlloc_v2(ctypes.byref(pointer), ctypes.c_size_t(1 << 20))
    cuda.cuMemFree_v2(pointer)
    cuda.cuMemAlloc_v2(ctypes.byref(pointer), ctypes.c_size_t(4096))


for _ in range(30):  # 30
    step()

count = 0
while count < 21:  # 21
    count += 1
    step()

[step() for _ in range(22)]  # 22

for number in range(24):  # 24
    if number % 2:
        step()
    else:
        step()

for number in range(26):  # 26
    if number % 2:
        step()
        continue
    step()

for number in range(27):  # 27
    with contextlib.suppress(KeyError):
        step()
        if number % 3 == 0:
            raise KeyError


def generator():
    for _ in range(28):  # 28
        yield step()


async def serve():
    for _ in range(29):  # 29
        step()
        await asyncio.sleep(0)


list(generator())
with contextlib.suppress(StopIteration):
    coroutine = serve()
    list(iter(lambda: coroutine.send(None), "never"))
