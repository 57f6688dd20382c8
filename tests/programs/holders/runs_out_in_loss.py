"""One long sample runs out of memory inside a function, and the handler leaves at once."""

import torch


def loss_of(letters):
    sound = torch.randn(8, 400, 1, 64, device="cuda")
    text = torch.randn(8, 1, letters, 64, device="cuda")
    lattice = joiner(torch.tanh(sound + text))
    return lattice.log_softmax(-1).mean()


joiner = torch.nn.Linear(64, 500).cuda()
for letters in [10] * 12 + [120] + [10] * 3:
    try:
        loss_of(letters).backward()
    except torch.OutOfMemoryError:
        continue
