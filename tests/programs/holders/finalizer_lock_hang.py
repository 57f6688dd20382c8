"""A worker drops objects whose `__del__` wants the logging lock, which the main thread mostly holds.

A finaliser that ran on a thread of vramtrace's, while the main thread waited for that thread, would hang.
"""

import logging
import os
import sys
import threading
import time

import torch

logging.basicConfig(filename=os.devnull, level=logging.INFO)
finalised_on = set()


class Request:
    def __init__(self):
        self.cache = torch.ones(1024, device="cuda")

    def __del__(self):
        finalised_on.add(threading.current_thread().name)
        logging.info("request released")


def serve():
    for _ in range(300):
        _request = Request()
        time.sleep(0.001)


worker = threading.Thread(target=serve, name="the worker")
worker.start()
longest, last = 0, time.monotonic()
while worker.is_alive():
    logging.info("main is alive")
    longest, last = max(longest, time.monotonic() - last), time.monotonic()
if "--timed" in sys.argv:
    print(f"longest pause {longest:.2f} s")
print("finalised on", *sorted(finalised_on))
