"""Run a small decoder in the ways that fragment a caching allocator, and print PyTorch's peak bytes."""

import argparse
import json
import random

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

WORDS, WIDTH, HEADS, LAYERS = 8000, 512, 8, 6


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.combine = nn.Linear(WIDTH, WIDTH)
        self.feed = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: Tensor, cache: list[Tensor] | None = None) -> Tensor:
        query, keys, values = self.project(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        is_causal = not cache
        if cache is not None:
            for index, new in enumerate((keys, values)):
                cache[index : index + 1] = [torch.cat([*cache[index : index + 1], new], dim=2)]
            keys, values = cache
        mixed = nn.functional.scaled_dot_product_attention(query, keys, values, is_causal=is_causal)
        x = x + self.combine(mixed.transpose(1, 2).flatten(2))
        return torch.add(x, self.feed(x))


def tokens(rows: int, length: int) -> Tensor:
    return torch.randint(WORDS, (rows, length), device="cuda")


def loss(batch: Tensor, recomputes: bool) -> Tensor:
    with torch.autocast("cuda", torch.bfloat16):
        x = embed(batch)
        for layer in layers:
            x = checkpoint(layer, x, use_reentrant=False) if recomputes else layer(x)
        return nn.functional.cross_entropy(head(x).flatten(0, 1), batch.flatten())


def checkpointing() -> None:
    """Each layer's activations are dropped, and made again in the backward pass."""
    for _ in range(20):
        torch.autograd.backward(loss(tokens(16, 512), recomputes=True))
        optimizer.step()
        optimizer.zero_grad()


def accumulation() -> None:
    """Gradients outlive four batches of different lengths."""
    for _ in range(20):
        for _ in range(4):
            torch.autograd.backward(loss(tokens(8, draw.randint(128, 512)), recomputes=False) / 4)
        optimizer.step()
        optimizer.zero_grad()


@torch.no_grad()
def decoding() -> None:
    """Each new token replaces every layer's keys and values with longer ones, as `DynamicCache` does."""
    for _ in range(3):
        caches: list[list[Tensor]] = [[] for _ in layers]
        batch = tokens(32, draw.randint(32, 128))
        for _ in range(160):
            x = embed(batch)
            for layer, cache in zip(layers, caches, strict=True):
                x = layer(x, cache)
            batch = head(x[:, -1:]).argmax(-1)


WAYS = {way.__name__: way for way in (checkpointing, accumulation, decoding)}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("way", choices=WAYS)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()
draw = random.Random(args.seed)

embed, head = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WORDS)
layers = [Layer() for _ in range(LAYERS)]
optimizer = torch.optim.AdamW(nn.ModuleList([embed, *layers, head]).cuda().parameters())
WAYS[args.way]()

print(
    json.dumps({"allocated": torch.cuda.max_memory_allocated(), "reserved": torch.cuda.max_memory_reserved()})
)
