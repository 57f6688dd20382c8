"""Uses the parts of PyTorch that need something of the simulated toolkit, and prints what it saw."""

import json

import torch
from torch import nn
from torchvision.models import resnet18

seen = {"cudnn": torch.backends.cudnn.is_acceptable(torch.ones(1).cuda()), "mib": []}

net, images, total = resnet18().cuda(), torch.randn(1, 3, 128, 128, device="cuda"), 0
for _ in range(11):
    loss = net(images).mean()
    total = total + loss
    seen["mib"].append(round(torch.cuda.memory_allocated() / 2**20, 2))
total.backward()

lstm = nn.LSTM(16, 32, 2, dropout=0.1, bidirectional=True, proj_size=8)
weights = {name: weight.clone() for name, weight in lstm.named_parameters()}
lstm.cuda()(torch.randn(5, 3, 16).cuda())[0].sum().backward()
seen["lstm"] = all(torch.equal(weight.cpu(), weights[name]) for name, weight in lstm.named_parameters())

layer = nn.TransformerEncoderLayer(64, 4).cuda()
layer(torch.randn(5, 3, 64).cuda()).sum().backward()
torch.optim.AdamW(layer.parameters()).step()

torch.ones(8, device="cuda").lgamma().prod()  # compiled at run time

matrix = torch.arange(6.0).view(2, 3).cuda()
seen["product"] = (matrix @ matrix.T).tolist()

graph, copy = torch.cuda.CUDAGraph(), torch.empty_like(matrix)
with torch.cuda.graph(graph):
    copy.copy_(matrix.clone())
graph.replay()
seen["replayed"] = copy.to("cuda:1").tolist()

try:
    torch.empty(1 << 40, device="cuda")
except torch.OutOfMemoryError:
    seen["out_of_memory"] = True
torch.cuda.empty_cache()
print(json.dumps(seen))
