"""Allocates from tasks that take turns. Each block has a size of its own, in KiB, and is never freed."""

import asyncio
import contextvars
import ctypes
import threading

import vramtrace

cuda = ctypes.CDLL("libcuda.so.1")
context = ctypes.c_void_p()
assert cuda.cuInit(0) == 0 and cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
# Enough other variables to give a context's tree several levels.
others = [contextvars.ContextVar(str(number)) for number in range(200)]


def take(kib):
    assert cuda.cuCtxSetCurrent(context) == 0
    assert cuda.cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(kib << 10)) == 0


async def take_later(kib):
    await asyncio.sleep(0)
    take(kib)


async def request(label, kib):
    with vramtrace.scope(label):
        await take_later(kib)


@vramtrace.scope("decorated")
async def decorated():
    for variable in others:
        variable.set(b"other")
    await take_later(4)
    await asyncio.to_thread(take, 5)


async def main():
    await asyncio.gather(request("a", 1), request("b", 2), take_later(3), decorated())
    with vramtrace.scope("parent"):
        child = asyncio.create_task(request("child", 6))
    take(7)
    await child


asyncio.run(main())
with vramtrace.scope("main"):
    take(8)
    thread = threading.Thread(target=contextvars.Context().run, args=(take, 9))
    thread.start()
    thread.join()
take(10)
vramtrace.step()
