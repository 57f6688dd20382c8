"""Keeps an array a step, with no PyTorch in the process."""

import gc
import json
import sys

import numpy

gc.disable()
history = []
for step in range(200):
    batch = numpy.ones((100, 1000))
    summary = batch[:10].copy()  # kept
    if sys.argv[1] == "leak":
        history.append(summary)
    if sys.argv[1] == "cycle":
        node = {"summary": summary}
        node["self"] = node
    json.dumps({"step": step, "mean": batch.mean()})
