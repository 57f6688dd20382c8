"""Prints the peaks of a warm AdamW step as JSON. Arguments: MODEL BATCH, where MODEL may be torchvision's."""

import json
import sys

import torch
import torchvision
from torch import nn

name, batch = sys.argv[1], int(sys.argv[2])
if name == "transformer":
    layer = nn.TransformerEncoderLayer(768, 12, 3072, batch_first=True)
    model, shape = nn.TransformerEncoder(layer, 6), (256, 768)
elif name == "lstm":
    model, shape = nn.LSTM(512, 1024, 2, batch_first=True), (128, 512)
else:
    model, shape = torchvision.models.get_model(name), (3, 224, 224)
optimizer = torch.optim.AdamW(model.cuda().parameters())
inputs = torch.zeros(batch, *shape, device="cuda")
for _ in range(2):
    torch.cuda.reset_peak_memory_stats()
    optimizer.zero_grad()
    outputs = model(inputs)
    (outputs[0] if name == "lstm" else outputs).square().mean().backward()
    optimizer.step()
    del outputs
print(
    json.dumps({"allocated": torch.cuda.max_memory_allocated(), "reserved": torch.cuda.max_memory_reserved()})
)
