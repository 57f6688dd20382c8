"""One heap's line of `scripts/picture-pause`. Run it under `vramtrace run --sim`."""

import gc
import json
import os
import random
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
import vramtrace

ROUNDS = 3


class Node:
    def __init__(self, other: object) -> None:
        self.other = other


def records(count: int) -> object:
    return [[{"ids": [1, 2], "mask": [1, 1]} for _ in range(count // 12)] for _ in range(4)]


def tuples(count: int) -> object:
    return [(number, "label") for number in range(count)]


def shuffled(count: int) -> object:
    nodes = [Node(None) for _ in range(count)]
    for node in nodes:
        node.other = nodes[random.randrange(count)]
    return nodes


def parent(count: int) -> object:
    owner = Node([torch.ones(1024, device="cuda")])
    return owner, [Node(owner) for _ in range(count)]


def chain(count: int) -> object:
    head = Node(torch.ones(1024, device="cuda"))
    for _ in range(count):
        head = Node(head)
    return head


def tensors(count: int) -> object:
    return [{"observation": torch.empty(4, device="cuda")} for _ in range(count // 2)]


def kibibytes(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def on_this_thread(work: Callable[[], object]) -> float:
    began = time.thread_time()
    work()
    return time.thread_time() - began


def settle() -> None:
    """Waits until no other thread of the process is at work."""
    while True:
        began = time.process_time()
        time.sleep(0.2)
        if time.process_time() - began < 0.01:
            return


def main(arrangement: str, count: int) -> None:
    random.seed(0)
    gc.disable()
    heap = globals()[arrangement](count), torch.ones(1024, device="cuda")
    rounds = []
    for _ in range(ROUNDS):
        settle()
        collection = on_this_thread(gc.collect)
        Path("/proc/self/clear_refs").write_text("5")
        resident, began = kibibytes("VmRSS"), time.process_time()
        # The main thread takes the picture as soon as this returns to Python code.
        pause = on_this_thread(lambda: vramtrace.mark("picture"))
        settle()
        rounds.append((pause, collection, time.process_time() - began - pause, kibibytes("VmHWM") - resident))
    pause, collection, search, memory = (sorted(column)[ROUNDS // 2] for column in zip(*rounds, strict=True))
    print(
        json.dumps({"pause": pause, "collection": collection, "search": search, "bytes": memory << 10}),
        flush=True,
    )
    assert heap
    os._exit(0)


main(sys.argv[1], int(sys.argv[2]))
