"""Keeps an array a step, with no PyTorch in the process."""

import json
import sys

import numpy

history = []
for step in range(200):
    batch = numpy.ones((100, 1000))
    summary = batch[:10].copy()  # kept
    if sys.argv[1] == "leak":
        history.append(summary)
    json.dumps({"step": step, "mean": batch.mean()})
