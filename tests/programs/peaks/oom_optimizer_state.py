import sys
import tempfile

import torch
from datasets import Dataset
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

with torch.device("cuda"):
    model = LlamaForCausalLM(
        LlamaConfig(
            vocab_size=32000,
            hidden_size=1024,
            intermediate_size=4096,
            num_hidden_layers=12,
            num_attention_heads=8,
        )
    )
ids = [[5] * 64] * 32
args = TrainingArguments(
    tempfile.mkdtemp(),
    max_steps=8,
    per_device_train_batch_size=2,
    save_strategy="no",
    report_to=[],
    disable_tqdm=True,
    optim="adafactor" if "--fixed" in sys.argv else "adamw_torch_fused",
)
Trainer(model=model, args=args, train_dataset=Dataset.from_dict({"input_ids": ids, "labels": ids})).train()
print("allocated", torch.cuda.max_memory_allocated() / 2**20)
