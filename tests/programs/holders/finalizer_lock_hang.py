"""A worker drops objects whose __del__ takes a lock that the main thread often holds.

It prints the main thread's longest pause. With `watchdog` it prints stuck stacks after 12 s and exits 1.
"""

import faulthandler
import logging
import os
import sys
import threading
import time

import torch

if "watchdog" in sys.argv:
    faulthandler.dump_traceback_later(12, exit=True)

logging.basicConfig(filename=os.devnull, level=logging.INFO)


class Request:
    def __init__(self):
        self.cache = torch.ones(1024, device="cuda")

    def __del__(self):
        logging.info("request released")


def serve():
    while not over.is_set():
        _request = Request()
        time.sleep(0.001)


over = threading.Event()
worker = threading.Thread(target=serve)
worker.start()
longest, last, end = 0, time.monotonic(), time.monotonic() + 6
while last < end:
    logging.info("main is alive")
    now = time.monotonic()
    longest, last = max(longest, now - last), now
over.set()
worker.join()
print(f"longest pause {longest:.2f} s")
