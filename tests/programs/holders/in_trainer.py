"""A callback of the Hugging Face Trainer keeps 1 MiB at each evaluation."""

import sys

import torch
from transformers import (
    DistilBertConfig,
    DistilBertForSequenceClassification,
    Trainer,
    TrainerCallback,
    TrainingArguments,
)


class LogSamples(TrainerCallback):
    def __init__(self):
        self.samples = []

    @torch.no_grad()
    def on_evaluate(self, args, state, control, model=None, **_):
        outputs = model(torch.randint(2000, (32, 64)).cuda(), output_hidden_states=True)
        self.samples.append(outputs.hidden_states[-1])


def rows(count):
    return [{"input_ids": ids, "labels": 0} for ids in torch.randint(1, 2000, (count, 64))]


config = DistilBertConfig(vocab_size=2000, dim=128, n_layers=1, n_heads=4, hidden_dim=256)
arguments = TrainingArguments(
    sys.argv[1], num_train_epochs=1, eval_strategy="steps", eval_steps=8, save_strategy="no", report_to=[]
)
model = DistilBertForSequenceClassification(config)
trainer = Trainer(model, arguments, train_dataset=rows(512), eval_dataset=rows(8), callbacks=[LogSamples()])
trainer.train()
