"""Trains for a few steps. With --overrun, then writes past a tensor's end as a faulty extension would."""

import ctypes
import sys

import torch

net = torch.nn.Linear(16, 16).cuda()
optimizer = torch.optim.Adam(net.parameters())
for _ in range(3):
    net(torch.zeros(4, 16, device="cuda")).sum().backward()
    optimizer.step()

if "--overrun" in sys.argv:
    tensor = torch.empty(1024, dtype=torch.uint8, device="cuda")  # allocated
    memset = ctypes.CDLL("libcuda.so.1").cuMemsetD8_v2
    assert memset(ctypes.c_uint64(tensor.data_ptr()), 0, ctypes.c_size_t(1028)) == 0
    del tensor  # freed
