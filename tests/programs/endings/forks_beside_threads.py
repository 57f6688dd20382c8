"""Forks while other threads copy PyTorch's list of observers, as each does at its first operator."""

import ctypes
import os
import signal
import threading
from pathlib import Path

import torch

library = ctypes.CDLL(str(Path(torch.__file__).parent / "lib/libtorch_cpu.so"))
copy_the_list = library._ZN2at18hasGlobalCallbacksEv
copy_the_list.restype = ctypes.c_bool

kept = [torch.ones(256, device="cuda") + 1 for _ in range(20)]
done = threading.Event()


def copy_again_and_again():
    while not done.is_set():
        copy_the_list()


threads = [threading.Thread(target=copy_again_and_again) for _ in range(3)]
for thread in threads:
    thread.start()
hung = 0
for _ in range(60):
    if (child := os.fork()) == 0:
        signal.alarm(10)
        copy_the_list()
        os._exit(0)
    if os.waitpid(child, 0)[1]:
        hung += 1
        break
done.set()
print(f"observed: {copy_the_list()}, hung: {hung}")
