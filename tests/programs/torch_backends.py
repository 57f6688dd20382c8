"""Uses what depends on PyTorch's allocator backend, and prints what it saw as JSON."""

import ctypes
import json
import sys

import torch

MiB = 1 << 20
driver = ctypes.CDLL("libcuda.so.1")
driver.vramtraceSimCalls.restype = ctypes.c_uint64


def driver_calls(name):
    return driver.vramtraceSimCalls(name.encode())


def block(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def statistics():
    kept = block(40 * MiB)
    temporary = block(200 * MiB)
    del temporary
    seen = {"allocated": torch.cuda.memory_allocated(), "peak": torch.cuda.max_memory_allocated()}
    seen["cached"] = torch.cuda.memory_reserved()
    torch.cuda.empty_cache()
    seen["emptied"] = torch.cuda.memory_reserved()
    torch.cuda.reset_peak_memory_stats()
    seen["peak_after_reset"] = torch.cuda.max_memory_allocated()
    del kept
    return seen


def out_of_memory():
    kept = block(600 * MiB)
    try:
        block(600 * MiB)
    except torch.OutOfMemoryError:
        del kept
        return block(600 * MiB).numel() == 600 * MiB
    return False


def record_stream():
    # The simulator sees copies, and ends the process if two of them race.
    side = torch.cuda.Stream()
    host = torch.full((MiB,), 7, dtype=torch.uint8).pin_memory()
    results = []
    for _ in range(8):
        source = block(MiB).copy_(host, non_blocking=True)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            results.append(block(MiB).copy_(source))
        source.record_stream(side)
        del source
    torch.cuda.synchronize()
    return all(torch.equal(result.cpu(), host) for result in results)


def graph():
    source, target = torch.full((MiB,), 1, dtype=torch.uint8).cuda(), block(MiB)
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        target.copy_(block(MiB).copy_(source))
    with torch.cuda.stream(torch.cuda.graph.default_capture_stream):
        later = [torch.full((MiB,), 2, dtype=torch.uint8).cuda() for _ in range(4)]
    torch.cuda.synchronize()
    source.copy_(torch.full((MiB,), 3, dtype=torch.uint8))
    captured.replay()
    return target.cpu().unique().tolist() == [3] and all(
        each.cpu().unique().tolist() == [2] for each in later
    )


def lightning():
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(256, 256)
            self.growths = []

        def training_step(self, batch):
            self.growths.append(driver_calls("cuMemCreate") + driver_calls("cuMemAllocAsync"))
            return self.layer(batch).square().mean()

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    model = Model()
    quiet = dict.fromkeys(
        ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
    )
    trainer = lightning.Trainer(accelerator="gpu", devices=1, max_epochs=1, **quiet)
    trainer.fit(model, torch.utils.data.DataLoader(torch.zeros(96, 256), batch_size=8))
    return {
        "steps": trainer.global_step,
        "driver_allocations_when_warm": model.growths[-1] - model.growths[3],
    }


seen = {"backend": torch.cuda.get_allocator_backend(), **statistics()}
seen["driver_served"] = driver_calls("cuMemAllocAsync")
for name in sys.argv[1:]:
    seen[name] = globals()[name]()
print(json.dumps(seen))
