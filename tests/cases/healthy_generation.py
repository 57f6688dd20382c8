import argparse

import torch
from transformers import DynamicCache, GPT2Config, GPT2LMHeadModel

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true")
parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
parser.add_argument("--steps", type=int, default=6)
args = parser.parse_args()
device = torch.device(args.device)
torch.manual_seed(0)

config = GPT2Config(vocab_size=128, n_positions=128, n_embd=64, n_layer=2, n_head=2)
config.bos_token_id = config.eos_token_id = None
model = GPT2LMHeadModel(config).to(device).eval()
for step in range(args.steps):
    tokens = torch.randint(128, (1, 8 + 4 * (step % 3)), device=device)
    cache = DynamicCache(config=config)
    for _ in range(10):
        with torch.no_grad():
            logits = model(tokens, past_key_values=cache, use_cache=True).logits
        tokens = logits[:, -1:].argmax(dim=-1)
    print("step", step, cache.get_seq_length())
