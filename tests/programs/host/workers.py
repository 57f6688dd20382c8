"""Two DataLoader workers, each keeping every sample that it loads, beside 256 MiB that they all share."""

import torch
from torch.utils.data import DataLoader, Dataset


class Samples(Dataset):
    def __init__(self):
        self.table = torch.ones(64, 1 << 20)
        self.cache = []

    def __len__(self):
        return 120

    def __getitem__(self, index):
        sample = self.table[index % 64, : 1 << 16].clone()  # cached
        self.cache.append(sample)
        return sample


total = 0.0
for batch in DataLoader(Samples(), batch_size=2, num_workers=2):
    total += batch.sum().item()
print(total)
