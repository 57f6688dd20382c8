"""Holders inside frameworks. test_remedies.py says how this file is cut into programs."""

import importlib
import tempfile

import accelerate
import datasets
import ignite
import lightning
import optuna
import peft
import tokenizers
import torch
import torchmetrics
import transformers
from diffusers import DDIMScheduler, StableDiffusionPipeline, UNet2DConditionModel
from torch import nn
from transformers import DynamicCache, GPT2LMHeadModel, Trainer, TrainingArguments
from trl import DPOConfig, DPOTrainer

FOLLOWED, N, STEPS = False, 3, 16
QUIET = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
folder = tempfile.TemporaryDirectory()
optuna.logging.disable_default_handler()


def batch():
    return torch.randn(256, 256, device="cuda")


def gpt(width=32):
    sizes = {"vocab_size": 2048, "n_embd": width, "n_layer": 1, "n_head": 2, "use_cache": False}
    return GPT2LMHeadModel(transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))


# %% a_trainers_logits: eval_accumulation_steps
rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(2048, (8 * 30, 32))]
arguments = TrainingArguments(
    folder.name,
    disable_tqdm=True,
    # fix argument
)
Trainer(gpt(), arguments, eval_dataset=rows, compute_metrics=lambda result: {}).evaluate()

# %% a_key_and_value_cache: `cache = DynamicCache()`
model, cache = gpt(256).cuda().requires_grad_(False), DynamicCache()
for _ in range(STEPS):
    # fix here
    model(torch.randint(2048, (8, 32), device="cuda"), past_key_values=cache, use_cache=True)

# %% a_reference_model: precompute_ref_log_probs
words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"e": 0, "a": 1, "b": 2}, "e"))
words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
gpt(256).save_pretrained(folder.name)
arguments = DPOConfig(
    folder.name,
    max_steps=2,
    disable_tqdm=True,
    save_strategy="no",
    model_init_kwargs={"use_kernels": False},
    # fix argument
)
trainer = DPOTrainer(
    folder.name,
    args=arguments,
    train_dataset=datasets.Dataset.from_list([{"prompt": "a ", "chosen": "a", "rejected": "b"}] * 8),
    processing_class=transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="e"),
)
trainer.train()

# %% a_pipelines_adapters: unload_lora_weights()
blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"], "block_out_channels": [32]}
unet = UNet2DConditionModel(**blocks, sample_size=8, layers_per_block=1, cross_attention_dim=32).cuda()
scheduler = DDIMScheduler(steps_offset=1, clip_sample=False)
pipeline = StableDiffusionPipeline(None, None, None, unet, scheduler, None, None, None, False)
layer = "unet.mid_block.attentions.0.transformer_blocks.0.attn1.to_q"
for _ in range(STEPS):
    shapes = {f"{layer}.lora_A.weight": (1024, 32), f"{layer}.lora_B.weight": (32, 1024)}
    pipeline.load_lora_weights({name: torch.zeros(shape) for name, shape in shapes.items()})
    with torch.no_grad():
        unet(torch.zeros(1, 4, 8, 8, device="cuda"), 0, torch.zeros(1, 2, 32, device="cuda"))
    # fix method of pipeline

# %% adapters: delete_adapter(name)
config = peft.LoraConfig(r=128, target_modules=["0"])
model = peft.get_peft_model(nn.Sequential(nn.Linear(256, 256)).cuda(), config)
for name in map(str, range(STEPS)):
    model.add_adapter(name, config)
    model.set_adapter(name)
    model(batch())
    # fix method of model

# %% an_accelerator: `accelerator.free_memory()`
accelerator = accelerate.Accelerator()
for _ in range(STEPS):
    model = nn.Linear(256, 256)
    model, optimizer = accelerator.prepare(model, torch.optim.Adam(model.parameters()))
    accelerator.backward(model(batch()).sum())
    optimizer.step()
    # fix here


# %% predictions --host: return_predictions=False
class Model(lightning.LightningModule):
    def predict_step(self, x):
        return x.repeat(1, 512)


lightning.Trainer(accelerator="cuda", **QUIET).predict(
    Model(),
    torch.utils.data.DataLoader(torch.randn(32 * 40, 16), batch_size=32),
    # fix argument
)

# %% a_metric_that_is_never_reset: `metric.reset()`
metric = torchmetrics.regression.CosineSimilarity().cuda()
for _ in range(STEPS):
    metric.update(batch(), batch())
    metric.compute()
    # fix here

# %% a_metric_that_needs_it_all: compute_on_cpu=True
metric = torchmetrics.regression.CosineSimilarity(compute_on_cpu=FOLLOWED).cuda()
for _ in range(STEPS):
    metric.update(batch(), batch())
metric.compute()

# %% stored_outputs: output_transform
engine = ignite.engine.Engine(lambda *_: (batch(), {"y": batch()}))
store = ignite.handlers.EpochOutputStore(
    # fix argument
)
store.attach(engine)
engine.run(range(STEPS))

# %% an_epoch_metric: device="cpu"
engine = ignite.engine.Engine(lambda *_: (batch(), batch()))
metric = ignite.metrics.EpochMetric(lambda a, b: 0.0, device="cpu" if FOLLOWED else "cuda")
metric.attach(engine, "score")
engine.run(range(STEPS))

# %% handlers: a handler is added to engine again
engine = ignite.engine.Engine(lambda *_: None)
for _ in range(STEPS):
    handle = engine.add_event_handler(ignite.engine.Events.COMPLETED, lambda x: None, batch())
    engine.run([0])
    # fix here


# %% a_trials_attributes: give it the path
def objective(trial):
    model, path = nn.Linear(256, 256).cuda(), f"{folder.name}/{trial.number}"
    torch.save(model.state_dict(), path)
    trial.set_user_attr("model", path if FOLLOWED else model)
    return 0


study = optuna.create_study()
study.optimize(objective, STEPS)


# %% cycles_in_trials: gc_after_trial=True
def objective(trial):
    model = nn.Linear(256, 256).cuda()
    model.run = model.forward
    return len(model.run(batch()))


optuna.create_study().optimize(
    objective,
    STEPS,
    # fix argument
)

# %% cached_batches: CachedLoader
# It starts CUDA as it is imported, so the parent must not import it.
torch_geometric = importlib.import_module("torch_geometric")
batches = torch.utils.data.DataLoader(torch.zeros(STEPS, 1 << 16))
loader = torch_geometric.loader.CachedLoader(batches, device="cpu" if FOLLOWED else "cuda")
for x in loader:
    x.cuda().sum()

# %% graphs_that_move_in_place: `.clone().to(`
# It starts CUDA as it is imported, so the parent must not import it.
torch_geometric = importlib.import_module("torch_geometric")
graphs = [torch_geometric.data.Data(x=torch.zeros(256, 256)) for _ in range(STEPS)]
for graph in graphs:
    (graph.clone().to("cuda") if FOLLOWED else graph.to("cuda")).x.sum()
