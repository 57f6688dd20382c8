"""Training runs whose peak memory has been published: `workloads.py SOURCE MODEL OPTIMIZER BATCH SIZE`.

Each follows the steps of its source's script, on made-up data of the same shape. It prints its peaks as JSON.
"""

import json
import sys

import torch
import torchvision.models as vision
import transformers as hf
from transformers.initialization import no_init_weights

NO_DROPOUT = {"attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0}
NEO = {"hidden_size": 768, "num_layers": 12, "num_heads": 12, "attention_types": [[["global", "local"], 6]]}
VISION = {
    "resnet50": vision.resnet50,
    "convnext-base": vision.convnext_base,
    "convnext-tiny": vision.convnext_tiny,
    "mnasnet": lambda: vision.MNASNet(1.0, num_classes=10),
}
LANGUAGE = {
    "gpt2": lambda: hf.GPT2LMHeadModel(hf.GPT2Config()),
    "distilgpt2": lambda: hf.GPT2LMHeadModel(hf.GPT2Config(n_layer=6)),
    "cerebras-gpt-111m": lambda: hf.GPT2LMHeadModel(
        hf.GPT2Config(n_layer=10, n_positions=2048, activation_function="gelu", **NO_DROPOUT)
    ),
    "gpt-neo-125m": lambda: hf.GPTNeoForCausalLM(hf.GPTNeoConfig(**NEO)),
    "t5-small": lambda: hf.T5ForConditionalGeneration(hf.T5Config(decoder_start_token_id=0)),
    "distilbert": lambda: hf.DistilBertModel(hf.DistilBertConfig()),
}


def build(model):
    if model in VISION:
        return VISION[model]().cuda()
    with no_init_weights():
        net = LANGUAGE[model]()
    net.tie_weights()
    return net.cuda().train()


def make_batch(model, batch, size):
    if model in VISION:
        return torch.zeros(batch, 3, size, size).cuda(), torch.randint(0, 10, (batch,)).cuda()
    return (torch.randint(0, 30000, (batch, size)).cuda(),)


def torch_preflight(net, optimizer, model, batch, size):
    """The second step under autocast. The model's output lives until the step ends."""
    inputs = make_batch(model, batch, size)

    def step():
        optimizer.zero_grad()
        with torch.autocast("cuda", dtype=torch.bfloat16):
            if model in VISION:
                loss = torch.nn.functional.cross_entropy(net(inputs[0]), inputs[1])
            elif model == "distilbert":
                output = net(*inputs)
                loss = output.last_hidden_state.float().pow(2).mean()
            else:
                output = net(*inputs, labels=inputs[0])
                loss = output.loss
        loss.backward()
        optimizer.step()

    step()
    torch.cuda.reset_peak_memory_stats()
    step()


def xmem(net, optimizer, model, batch, size):
    """Four steps in single precision. Gradients are cleared after forward, and texts are padded."""
    mask = (torch.arange(size) < torch.linspace(1, size, batch)[:, None]).long()
    for _ in range(4):
        inputs = make_batch(model, batch, size)
        if model in VISION:
            output = net(inputs[0])
            loss = torch.nn.functional.cross_entropy(output, inputs[1])
        else:
            output = net(*inputs, attention_mask=mask.cuda(), labels=inputs[0].clone())
            loss = output.loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


source, model, optimizer, batch, size = sys.argv[1:]
net = build(model)
run = {"torch-preflight": torch_preflight, "xMem": xmem}[source]
run(net, getattr(torch.optim, optimizer)(net.parameters()), model, int(batch), int(size))
print(
    json.dumps({"allocated": torch.cuda.max_memory_allocated(), "reserved": torch.cuda.max_memory_reserved()})
)
