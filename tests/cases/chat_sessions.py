import argparse

import torch
from transformers import DynamicCache, GPT2Config, GPT2LMHeadModel

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true")
parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
parser.add_argument("--steps", type=int, default=12)
args = parser.parse_args()
device = torch.device(args.device)
torch.manual_seed(0)

config = GPT2Config(vocab_size=128, n_positions=128, n_embd=64, n_layer=2, n_head=2)
config.bos_token_id = config.eos_token_id = None
model = GPT2LMHeadModel(config).to(device).eval()
sessions = {}
for step in range(args.steps):
    prompt = torch.randint(128, (1, 64), device=device)
    sessions[step] = DynamicCache(config=config)
    with torch.no_grad():
        model(prompt, past_key_values=sessions[step], use_cache=True)
    if args.fixed:
        del sessions[step]
    print("step", step)
