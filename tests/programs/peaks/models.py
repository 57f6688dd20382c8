"""Trains a transformer, a convolutional network or a recurrent one, as written or with one remedy applied.

    models.py RESULT MODEL BATCH [KIND ACTION]

ACTION is the remedy as vramtrace words it, from which the layers and the factors are taken, as a user would.
PyTorch's own count of the peak is written to the file RESULT.
"""

import fnmatch
import functools
import os
import re
import sys
from pathlib import Path

import torch
import torch.distributed.fsdp
import torchvision
from torch import nn
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils.checkpoint import checkpoint


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x):
        q, k, v = self.qkv(self.norm1(x)).unflatten(-1, (3, 8, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.out(nn.functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))
        return x + self.mlp(self.norm2(x))


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(4000, 640)
        self.blocks = nn.ModuleList(Block(640) for _ in range(6))
        self.head = nn.Linear(640, 4000)

    def forward(self, tokens):
        x = self.embed(tokens)
        for block in self.blocks:
            x = block(x)
        return self.head(x)


class Layer(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.lstm = nn.LSTM(width, width, batch_first=True)
        self.norm = nn.LayerNorm(width)

    def forward(self, x):
        return self.norm(self.lstm(x)[0])


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(4000, 768)
        self.layers = nn.Sequential(*(Layer(768) for _ in range(6)))
        self.head = nn.Linear(768, 4000)

    def forward(self, tokens):
        return self.head(self.layers(self.embed(tokens)))


def batch_of(size):
    if name == "convolutional":
        images = torch.empty(size, 3, 224, 224, device="cuda", dtype=dtype)
        return images, torch.zeros(size, dtype=torch.long, device="cuda")
    tokens = torch.zeros(size, 250, dtype=torch.long, device="cuda")
    return tokens, tokens.flatten()


def named_layers():
    patterns = re.findall(r"[\w.]+\.\*", action) or action.split()[1:2]
    for path, module in model.named_modules():
        if any(fnmatch.fnmatch(path, p) and path.count(".") == p.count(".") for p in patterns):
            yield module


result, name, batch, kind, action = *sys.argv[1:3], int(sys.argv[3]), *(sys.argv[4:] or ["", ""])
build = {"transformer": Transformer, "convolutional": torchvision.models.resnet34, "recurrent": Recurrent}
dtype = torch.bfloat16 if kind == "narrower_dtype" else torch.float32
with torch.device("meta"):
    model = build[name]().to(dtype)
model.to_empty(device="cuda")

parts = int(re.search(r"over (\d+) steps", action)[1]) if kind == "smaller_batch" else 1
if kind == "checkpoint":
    for layer in named_layers():
        layer.forward = functools.partial(checkpoint, layer.forward, use_reentrant=False)
if kind == "freeze":
    first = re.search(r"before ([\w.]+),", action)[1]
    for path, parameter in model.named_parameters():
        if path.startswith(first + "."):
            break
        parameter.requires_grad_(False)
if kind == "shard":
    ranks = int(re.search(r"over (\d+) GPUs", action)[1])
    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=ranks)
    mesh = torch.distributed.init_device_mesh("cuda", (ranks,))
    for layer in [*named_layers(), model]:
        torch.distributed.fsdp.fully_shard(layer, mesh=mesh)
if kind == "lighter_optimizer":
    optimizer = torch.optim.Adafactor(model.parameters())
else:
    optimizer = torch.optim.AdamW(model.parameters(), fused=kind == "fused_optimizer" or None)


def loss_of(inputs, labels):
    return nn.functional.cross_entropy(model(inputs).flatten(0, -2), labels)


torch.cuda.reset_peak_memory_stats()
for _ in range(3):
    if kind in ("evaluate", "no_grad"):
        with torch.set_grad_enabled(kind == "evaluate"):
            loss_of(*batch_of(batch)).item()
        continue
    for _ in range(parts):
        loss_of(*batch_of(batch // parts)).backward()
    optimizer.step()
    optimizer.zero_grad()
Path(result).write_text(str(torch.cuda.max_memory_allocated()))
if kind == "shard":
    # PyTorch's caches for sharded tensors abort when a forked child exits.
    os._exit(0)
