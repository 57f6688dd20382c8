"""A thread forks. The child has a walk made, and ends as its one thread returns, with another walk due."""

import ctypes
import functools
import os
import threading

import vramtrace


class Farewell:
    """Makes a mark as its thread ends, with no Python code, in which the thread would wait for the walk."""

    __del__ = functools.partial(ctypes.PyDLL(None).vramtrace_python_mark, b"the end")


def fork_and_wait():
    child = os.fork()
    if child == 0:
        kept = bytearray(24 << 20)
        print("walked", vramtrace.report().recorded and bool(kept), flush=True)
        of_thread.last = Farewell()
        return
    print("child", os.waitpid(child, 0)[1])


of_thread = threading.local()
threading.Thread(target=fork_and_wait).start()
