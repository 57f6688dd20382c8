"""Leaks a batch a step from DataLoader workers, and then ends as its argument says."""

import os
import signal
import sys

import torch

rows = torch.utils.data.TensorDataset(torch.zeros(24 * 8, 1024))
weights = torch.zeros(1024, device="cuda")
kept = []
for (batch,) in torch.utils.data.DataLoader(
    rows, batch_size=8, num_workers=2, multiprocessing_context="fork"
):
    kept.append(batch.cuda() + weights)

if sys.argv[1] == "exception":
    raise RuntimeError("uncaught")
if sys.argv[1] == "interrupt":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.kill(os.getpid(), signal.SIGINT)
    while True:
        pass
os.kill(os.getpid(), signal.SIGKILL)
