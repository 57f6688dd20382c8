import sys

import torch
from transformers import GPT2Config, GPT2LMHeadModel

B = 1 if "--fixed" in sys.argv else 8
with torch.device("cuda"):
    model = GPT2LMHeadModel(GPT2Config(n_layer=6))
opt = torch.optim.AdamW(model.parameters())
for _ in range(8):
    ids = torch.randint(50000, (B, 512)).cuda()
    loss = model(ids, labels=ids).loss
    loss.backward()
    opt.step()
    opt.zero_grad()
    print("allocated", torch.cuda.memory_allocated() / 2**20, torch.cuda.max_memory_allocated() / 2**20)
