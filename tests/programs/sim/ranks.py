"""Under torchrun: NCCL's collectives give the right values, and DDP and FSDP2 train as one process would."""

import copy

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.testing import assert_close

dist.init_process_group("nccl")
rank, ranks = dist.get_rank(), dist.get_world_size()
torch.cuda.set_device(rank)
torch.manual_seed(0)


def check(tensor, expected, **tolerance):
    assert_close(tensor.cpu(), expected, **tolerance)


# Each rank knows every rank's part. Some parts span many messages, and have stretches of zeros.
parts = torch.randn(ranks, 20_000) * 3
parts[0, :17_000] = 0
reductions = {"SUM": torch.sum, "PRODUCT": torch.prod, "MAX": torch.amax, "MIN": torch.amin}
for dtype in (
    torch.float32,
    torch.float64,
    torch.float16,
    torch.bfloat16,
    torch.int8,
    torch.int32,
    torch.int64,
):
    some = parts[:, -500:].to(dtype)
    for name, reduction in reductions.items():
        dist.all_reduce(own := some[rank].cuda(), getattr(dist.ReduceOp, name))
        check(own, reduction(some.double() if dtype.is_floating_point else some, 0).to(dtype))
dist.all_reduce(own := parts[rank].cuda(), dist.ReduceOp.AVG)
check(own, parts.mean(0))
dist.all_reduce(own := parts[rank].cuda(), dist._make_nccl_premul_sum(0.5))
check(own, parts.sum(0) / 2)
dist.broadcast(own := parts[rank].cuda(), 0)
check(own, parts[0])
dist.reduce(own := parts[rank].cuda(), 1)
check(own, parts.sum(0) if rank == 1 else parts[rank])
dist.all_gather_into_tensor(everyone := torch.empty_like(parts, device="cuda"), parts[rank].cuda())
check(everyone, parts)
dist.reduce_scatter_tensor(own, (parts * (rank + 1)).cuda())
check(own, parts[rank] * sum(range(ranks + 1)))
dist.all_to_all_single(everyone, (parts + rank).cuda())
check(everyone, parts[rank] + torch.arange(ranks)[:, None])
ring = [
    dist.P2POp(dist.irecv, own, (rank - 1) % ranks),
    dist.P2POp(dist.isend, parts[rank].cuda(), (rank + 1) % ranks),
]
for request in dist.batch_isend_irecv(ring):
    request.wait()
check(own, parts[rank - 1])
dist.all_gather_object(names := [None] * ranks, f"rank {rank}")
assert names == [f"rank {other}" for other in range(ranks)]
last = dist.new_group([ranks - 1])
if rank == ranks - 1:
    dist.all_reduce(own := parts[rank].cuda(), group=last)
    check(own, parts[rank])


def train(net, batch):
    optimizer = torch.optim.SGD(net.parameters(), 0.1, momentum=0.9)
    for _ in range(3):
        optimizer.zero_grad()
        net(batch).pow(2).mean().backward()
        optimizer.step()
    return list(net.parameters())


start, batches = nn.Sequential(nn.Linear(8, 15), nn.Tanh(), nn.Linear(15, 3)), torch.randn(ranks, 4, 8)
expected = train(copy.deepcopy(start), batches)
replicated = nn.parallel.DistributedDataParallel(copy.deepcopy(start).cuda(), device_ids=[rank])
sharded = copy.deepcopy(start).cuda()
fully_shard(sharded[0])
fully_shard(sharded)
assert_close(train(replicated, batches[rank].cuda()), expected, check_device=False)
assert_close(
    [part.full_tensor() for part in train(sharded, batches[rank].cuda())], expected, check_device=False
)
if rank == 0:
    # One thread drives every device's communicator.
    assert_close(train(nn.DataParallel(start.cuda()), batches.cuda()), expected, check_device=False)
dist.barrier()

try:
    dist.all_reduce(torch.ones(rank + 1, device="cuda"))
except RuntimeError as error:
    print(f"rank {rank}: {str(error).splitlines()[-1]}\n", end="")
dist.destroy_process_group()
