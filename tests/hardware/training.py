"""Trains deterministically, with batches of many lengths sent on a side stream. Argument: STEPS."""

import ctypes
import hashlib
import json
import sys
import time

import torch
from torch import nn

torch.manual_seed(0)
torch.use_deterministic_algorithms(True)
# Filling new tensors would hide a read of reused memory.
torch.utils.deterministic.fill_uninitialized_memory = False

body = nn.TransformerEncoder(nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True), 2)
model = nn.Sequential(nn.Embedding(1000, 256), body, nn.Linear(256, 1000)).cuda()
optimizer = torch.optim.AdamW(model.parameters())
side, losses = torch.cuda.Stream(), []


def step(index):
    with torch.cuda.stream(side):
        tokens = torch.randint(1000, (16, 32 + index * 37 % 96)).pin_memory().cuda(non_blocking=True)
    torch.cuda.current_stream().wait_stream(side)
    tokens.record_stream(torch.cuda.current_stream())
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
    loss.backward()
    optimizer.step()
    losses.append(loss.detach())


def seconds_for(steps):
    began = time.perf_counter()
    for index in range(steps):
        step(index)
    torch.cuda.synchronize()
    return time.perf_counter() - began


steps = int(sys.argv[1])
seconds_for(steps)
seconds = seconds_for(steps)
bits = torch.cat([parameter.detach().cpu().flatten() for parameter in model.parameters()])
result = {
    "values": hashlib.sha256(ctypes.string_at(bits.data_ptr(), bits.nbytes)).hexdigest()[:16],
    "sound": losses[-1].item() < losses[0].item(),
    "memory": [torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()],
    "step_ms": 1000 * seconds / steps,
}
print(json.dumps(result))
