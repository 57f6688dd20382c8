"""A thread forks. The child has a walk made, and ends as its one thread returns."""

import os
import threading

import vramtrace


def fork_and_wait():
    child = os.fork()
    if child == 0:
        kept = bytearray(24 << 20)
        print("walked", vramtrace.report().recorded and bool(kept), flush=True)
        return
    print("child", os.waitpid(child, 0)[1])


threading.Thread(target=fork_and_wait).start()
