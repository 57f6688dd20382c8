"""Writes programs whose verdict is known: one step's work, with its loop in one of many places."""

import textwrap

HEAD = """\
import collections
import threading

import torch

net = torch.nn.Sequential(torch.nn.Linear(64, 128), torch.nn.ReLU(), torch.nn.Linear(128, 256)).cuda()
optimizer = torch.optim.SGD(net.parameters(), lr=0.01)


class state:
    kept, total, cache = [], 0, {}
    window = collections.deque(maxlen=8)
    bank = torch.empty(0, 256, device="cuda")


def batch():
    return torch.randn(32, 64, device="cuda")


def update():
    output = net(batch())
    optimizer.zero_grad()
    output.square().mean().backward()
    optimizer.step()
    return output.detach()
"""

OUTPUT_BYTES = 32 * 256 * 4

# Each has its verdict, the body of one step, and what follows the loop.
WORK = {
    "list": ("leak", "state.kept.append(update())", ""),
    "graphs": ("leak", "state.total = state.total + net(batch()).mean()", ""),
    "joined": ("leak", "state.bank = torch.cat([state.bank, update()])", ""),
    "branches": (
        "leak",
        "if i % 2:\n    state.kept.append(update())\nelse:\n    state.kept.append(update())",
        "",
    ),
    "plain": (None, "update()", ""),
    "window": (None, "state.window.append(update())", ""),
    "emptied": (None, "state.kept.append(update())\nif len(state.kept) == 7:\n    state.kept.clear()", ""),
    "cache": (
        None,
        "if i % 6 not in state.cache:\n    state.cache[i % 6] = batch()\nnet(state.cache[i % 6])",
        "",
    ),
    "used": ("gathered", "state.kept.append(update())", "torch.cat(state.kept).cpu()"),
}

PLACES = {
    "top": "for i in range({steps}):\n    {name}(i)",
    "function": "def main():\n    for i in range({steps}):\n        {name}(i)\nmain()",
    "while": "i = 0\nwhile i < {steps}:\n    {name}(i)\n    i += 1",
    "comprehension": "[{name}(i) for i in range({steps})]",
    "constructor": "class Job:\n    def __init__(self):\n        for i in range({steps}):\n            {name}(i)\nJob()",
    "generator": "def steps():\n    for i in range({steps}):\n        yield {name}(i)\nlist(steps())",
    "forward": (
        "class Job(torch.nn.Module):\n    def forward(self):\n        for i in range({steps}):\n"
        "            {name}(i)\nJob()()"
    ),
    "thread": (
        "def main():\n    for i in range({steps}):\n        {name}(i)\n"
        "thread = threading.Thread(target=main)\nthread.start()\nthread.join()"
    ),
    "module": "import sys\nsys.path.insert(0, {folder!r})\n__import__({module!r})",
}

PHASE = "with torch.no_grad():\n    for _ in range(120):\n        net(batch()).sum()"

# What else may change without changing the verdict.
VARIANTS = {
    **{place: {"place": place} for place in PLACES},
    "renamed": {"name": "greedy_decode"},
    "before": {"before": PHASE},
    "after": {"after": PHASE},
    "longer": {"steps": 300},
}


def write(folder, work, variant):
    """Returns the script's path."""
    settings = {"place": "top", "name": "train", "steps": 30, "before": "", "after": "", **VARIANTS[variant]}
    _, body, ending = WORK[work]
    module = f"{work}_loop"
    step = f"def {settings['name']}(i):\n{textwrap.indent(body, '    ')}"
    loop = PLACES[settings["place"]].format(folder=str(folder), module=module, **settings)
    (folder / f"{module}.py").write_text(
        "from __main__ import train\n" + PLACES["top"].format(name="train", steps=30)
    )
    script = folder / f"{work}_{variant}.py"
    script.write_text("\n".join([HEAD, step, settings["before"], loop, ending, settings["after"], ""]))
    return script
