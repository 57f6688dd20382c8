"""Hugging Face's generate() and TRL's trainer, which values steer. Each has a leak, and needs no download."""

import sys
import tempfile

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast, TrainerCallback

# The logits of this many words are too large to be computed.
words = Tokenizer(models.WordLevel({f"w{number}": number for number in range(40_000)}, unk_token="w1"))
words.pre_tokenizer = pre_tokenizers.Whitespace()
tokenizer = PreTrainedTokenizerFast(
    tokenizer_object=words, eos_token="w9", pad_token="w9", padding_side="left"
)
torch.manual_seed(0)


def language_model(vocabulary):
    shape = {"n_embd": 32, "n_layer": 1, "n_head": 2, "n_positions": 64, "initializer_range": 0.5}
    return GPT2LMHeadModel(GPT2Config(vocab_size=vocabulary, bos_token_id=9, eos_token_id=9, **shape))


def generate():
    prompts = tokenizer(["w3 w4 w5", "w6"], return_tensors="pt", padding=True)
    small, large = language_model(50).eval(), language_model(len(tokenizer)).cuda().eval()
    ways = [{"max_new_tokens": 8, "pad_token_id": 9, **way} for way in ({}, {"num_beams": 2})]
    expected = [small.generate(**prompts, **way).tolist() for way in ways]
    assert [small.cuda().generate(**prompts.to("cuda"), **way).tolist() for way in ways] == expected
    results = []
    for _ in range(12):
        results.append(
            large.generate(**prompts, **ways[0], do_sample=True, top_p=0.9, return_dict_in_generate=True)
        )
    assert results[-1].sequences.shape == (2, 11)


class History(TrainerCallback):
    def __init__(self):
        self.snapshots = []

    def on_step_end(self, args, state, control, model, **_):
        self.snapshots.append(
            [weight.detach().clone() for weight in model.parameters() if weight.requires_grad]
        )


def fine_tune():
    from datasets import Dataset
    from peft import LoraConfig
    from trl import SFTConfig, SFTTrainer

    with tempfile.TemporaryDirectory() as folder:
        trainer = SFTTrainer(
            language_model(len(tokenizer)),
            SFTConfig(
                folder,
                max_steps=12,
                per_device_train_batch_size=2,
                save_strategy="no",
                bf16=True,
                report_to=[],
            ),
            train_dataset=Dataset.from_dict({"text": ["w3 w4 " * (1 + row % 5) for row in range(24)]}),
            processing_class=tokenizer,
            callbacks=[History()],
            peft_config=LoraConfig(target_modules=["c_attn"], task_type="CAUSAL_LM"),
        )
        trainer.train()
    assert all(weight.cpu().isfinite().all() for weight in trainer.model.parameters())
    assert trainer.state.log_history[-1]["num_tokens"] == sum(2 * (1 + row % 5) + 1 for row in range(24))


globals()[sys.argv[1]]()
