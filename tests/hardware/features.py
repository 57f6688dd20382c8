"""Uses one of PyTorch's features in a loop that does not leak. Argument: its name.

It prints JSON, in which `sound` says whether the run did what it is there to do.
"""

import hashlib
import json
import sys

import torch
from torch import distributed, nn

STEPS = 24

torch.manual_seed(0)
torch.use_deterministic_algorithms(True)
# Filling new tensors would hide a read of reused memory.
torch.utils.deterministic.fill_uninitialized_memory = False


def network():
    return nn.Sequential(nn.Linear(256, 1024), nn.GELU(), nn.Linear(1024, 256)).cuda()


def learner(model, inputs):
    """Gives a function that takes one step towards copying the inputs, and gives the loss before it."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)

    def step():
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(inputs), inputs)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def train(step):
    losses = [step().item() for _ in range(STEPS)]
    return losses, losses[-1] < losses[0]


def lag():
    home, side, length = torch.cuda.current_stream(), torch.cuda.Stream(), 1 << 18
    sent = torch.arange(STEPS).repeat_interleave(length).view(STEPS, length).pin_memory()
    received = torch.zeros_like(sent).pin_memory()
    side_is_behind = 0
    for step in range(STEPS):
        block = sent[step].cuda(non_blocking=True)
        side.wait_stream(home)
        with torch.cuda.stream(side):
            torch.cuda._sleep(40_000_000)
            received[step].copy_(block, non_blocking=True)
        block.record_stream(side)
        # If the block were reused now, the next step would overwrite it before the copy above has run.
        del block
        side_is_behind += not side.query()
        # The memory held for the side stream must not depend on timing, so that runs can be compared.
        if step % 4 == 3:
            torch.cuda.synchronize()
    return (received == sent).all(1).tolist(), side_is_behind > STEPS // 2 and torch.equal(received, sent)


def graphs():
    step, side = learner(network(), torch.randn(64, 256).cuda()), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        loss = step()

    def replay():
        # A replay must not write over what was allocated after the capture.
        bystander = torch.ones(64, 1024).cuda()
        graph.replay()
        assert bystander.cpu().eq(1).all()
        return loss

    return train(replay)


def compiled():
    return train(learner(torch.compile(network()), torch.randn(64, 256).cuda()))


def nccl():
    distributed.init_process_group("nccl", store=distributed.HashStore(), rank=0, world_size=1)
    step = learner(nn.parallel.DistributedDataParallel(network()), torch.randn(64, 256).cuda())

    def reduced():
        distributed.all_reduce(loss := step())
        return loss

    result = train(reduced)
    distributed.destroy_process_group()
    return result


values, sound = {feature.__name__: feature for feature in (lag, graphs, compiled, nccl)}[sys.argv[1]]()
result = {
    "values": hashlib.sha256(repr(values).encode()).hexdigest()[:16],
    "sound": sound,
    "memory": [torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()],
}
print(json.dumps(result))
