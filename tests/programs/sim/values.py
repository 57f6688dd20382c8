"""Checks the values of PyTorch's operators on the simulated GPU. Each argument names a check to run."""

import copy
import json
import os
import sys
import warnings

import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

LARGE = 300, 1000


def same_on_both(function, *inputs, **tolerance):
    expected = function(*copy.deepcopy(inputs))
    assert_close(function(*(value.cuda() for value in inputs)), expected, check_device=False, **tolerance)


def integers():
    ids, many = torch.randint(0, 9, (4, 6)), torch.randint(0, 1000, (1 << 20,))
    same_on_both(lambda x: (x.cumsum(1) % 5 == 2).any(0), ids)
    same_on_both(lambda x: x.T.flip(0).float().half(), ids)
    same_on_both(lambda x: torch.cat([x, x[:, :1] * 2], 1).sort(stable=True), ids)
    same_on_both(lambda x: torch.addmm(x, x.flip(0), x * 2, out=x), torch.randn(4, 4))
    same_on_both(lambda x: x[:, ::2].add_(1)._base, ids)
    same_on_both(lambda x: torch.tril_indices(4, 4, device=x.device), ids)
    same_on_both(lambda x: x.prod(0), ids)  # Its kernel is compiled at run time.
    same_on_both(lambda x: (x * 3 + 1).sum(), many)
    same_on_both(lambda x: (x.argmax(1), x.topk(3), x.sort(stable=True), x.mean()), torch.randn(LARGE))
    same_on_both(lambda x, at: x[at], torch.randn(LARGE), torch.tensor([5, 299]))


def sizes():
    ids, reals = torch.randint(0, 5, (7, 3)), torch.randn(7, 3)
    same_on_both(lambda x: (x.nonzero(), x[x > 0], x.masked_select(x < 0), torch.where(x > 9)), reals)
    same_on_both(lambda x: x.unique(return_inverse=True, return_counts=True), ids)
    same_on_both(lambda x: ((x > 1).unique(), (x < 9).unique(), (x[:, :2] % 2).unique(dim=0)), ids)
    same_on_both(
        lambda x: (x.unique_consecutive(return_counts=True), x.bincount(), F.one_hot(x)), ids.flatten()
    )
    same_on_both(lambda x, times: x.repeat_interleave(times, 0), reals, ids[:, 0])
    same_on_both(lambda x: x.index_put_((x < 0,), torch.tensor(7.0, device=x.device)), reals)
    same_on_both(lambda at, x: torch.sparse_coo_tensor(at.T[:1], x, (5, 3)).coalesce().values(), ids, reals)
    # A library that is loaded after the first CUDA operator gets values too.
    from torchvision.ops import nms

    boxes = torch.tensor([[0, 0, 1, 1], [0, 0, 1, 1.1], [5, 5, 6, 6]])
    same_on_both(lambda boxes, scores: nms(boxes, scores, 0.5), boxes, torch.tensor([0.1, 0.9, 0.5]))


def training():
    def trained(net, images, labels, **options):
        optimizer = torch.optim.AdamW(net.parameters(), 0.01, **options)
        for _ in range(3):
            optimizer.zero_grad()
            F.cross_entropy(net(images), labels).backward()
            nn.utils.clip_grad_norm_(net.parameters(), 0.5)
            optimizer.step()
        return net.state_dict()

    layers = [nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.GELU(), nn.MaxPool2d(2), nn.Flatten()]
    inputs = nn.Sequential(*layers, nn.Linear(36, 5)), torch.randn(6, 3, 8, 8), torch.randint(0, 5, (6,))
    for options in ({"foreach": True}, {"fused": True}):
        both = [lambda *all, options=options: trained(*all, **options), *copy.deepcopy(inputs)]
        same_on_both(*both, atol=1e-4, rtol=1e-3)
    for dtype in (torch.float32, torch.bfloat16):
        heads = torch.randn(2, 2, 8, 64).to(dtype)
        same_on_both(
            lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True), heads, atol=0.03, rtol=0.03
        )


def experts():
    """On an H100 its kernel asks the driver for tensor maps."""
    tokens, weights = torch.ones(32, 16).bfloat16(), torch.ones(2, 16, 16).bfloat16()
    same_on_both(torch._grouped_mm, tokens, weights, torch.tensor([16, 32], dtype=torch.int32))


def libraries():
    square = torch.randn(4, 4)
    same_on_both(
        lambda x: (torch.linalg.qr(x).R, torch.linalg.cholesky(x @ x.T + 1), torch.fft.rfft(x)), square
    )
    try:
        square.cuda().to_sparse_csr() @ square.cuda()
    except RuntimeError:
        return
    raise AssertionError("cuSPARSE ran")


def randomness():
    def draw():
        return (
            torch.rand(5, device="cuda"),
            F.dropout(torch.ones(64, device="cuda")),
            torch.randperm(9, device="cuda"),
        )

    torch.manual_seed(1)
    on_cpu, first, second = torch.get_rng_state(), draw(), draw()
    assert torch.equal(torch.get_rng_state(), on_cpu)
    assert not any(map(torch.equal, first, second))
    assert set(first[1].tolist()) == {0, 2} and sorted(first[2].tolist()) == list(range(9))
    torch.manual_seed(1)
    assert_close(draw(), first)


def stand_ins():
    # The cache hands these bytes out again, and as floats they are NaN.
    torch.full(LARGE, -1, dtype=torch.int32).cuda()
    logits = torch.randn(LARGE, device="cuda") * 2
    assert logits.cpu().isfinite().all() and (logits[0] / logits.norm()).log().cpu().isfinite().all()
    assert logits[0].masked_fill(logits[0] < 1, -torch.inf).cpu().isinf().all()
    assert len(set(torch.multinomial(logits.softmax(1), 1).flatten().tolist())) > 100
    torch.distributions.Categorical(probs=logits.softmax(1)).sample()
    torch.distributions.Normal(logits, logits.exp()).rsample()

    net, scaler = nn.Sequential(nn.Linear(1000, 1000), nn.Linear(1000, 4)).cuda(), torch.amp.GradScaler()
    optimizer = torch.optim.Adam(net.parameters())
    for _ in range(3):
        with torch.autocast("cuda"):
            loss = -net(logits).abs().mean().log()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    assert scaler.get_scale() == 65536 and all(state["step"] == 3 for state in optimizer.state.values())


def real_faults_stay():
    assert (torch.zeros(2, device="cuda") / 0).isnan().all()
    try:
        torch.distributions.Normal(0, -torch.ones(2, device="cuda"))
    except ValueError:
        return
    raise AssertionError("a negative scale passed")


def unseen():
    class Log(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            called.append(str(function))
            return function(*args, **(kwargs or {}))

    called, x = [], torch.ones(256, 256, device="cuda")
    x @ x
    threads = os.listdir("/proc/self/task")
    with Log():
        total = (x @ x).sum()
    assert called == ["aten.mm.default", "aten.sum.default"] and total.item() == 256**3
    assert os.listdir("/proc/self/task") == threads and torch.get_num_threads() == 4
    with torch.autograd.profiler_legacy.profile() as profile:
        x.exp()
    assert [event.name for event in profile.function_events] == ["aten::exp"]


def steered():
    large = torch.rand(LARGE, device="cuda")
    print("tests", file=sys.stderr)
    bool(large.max() > 0.5), bool(large.min() > 0.5)
    print("selects", file=sys.stderr)
    large[large > 0.5]
    print("indexes", file=sys.stderr)
    torch.ones(3, device="cuda").gather(0, torch.tensor([7], device="cuda"))


def large_results():
    same_on_both(lambda x: (x @ x.T).softmax(1).sum(0), torch.randn(LARGE) / 30)


def allocations():
    """Prints each allocation and free of a step, whose sizes depend on no value."""
    layer = nn.TransformerEncoderLayer(32, 2, 64).cuda()
    optimizer, tokens = torch.optim.AdamW(layer.parameters()), nn.Embedding(50, 32).cuda()
    torch.cuda.memory._record_memory_history(context=None)
    # The cache would be freed in the order of its keys' addresses.
    with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
        layer(tokens(torch.randint(0, 50, (9, 3), device="cuda"))).sort().values.sum().backward()
    optimizer.step()
    print(
        json.dumps(
            [(event["action"], event["size"]) for event in torch.cuda.memory._snapshot()["device_traces"][0]]
        )
    )


def counted_allocations():
    """The CUDA kernel itself must allocate the result, while its own temporaries live."""
    mask = torch.arange(5000, device="cuda") % 5 == 0
    torch.cuda.memory._record_memory_history(context=None)
    kept = mask.nonzero()
    events = [(event["action"], event["size"]) for event in torch.cuda.memory._snapshot()["device_traces"][0]]
    assert kept.shape == (1000, 1) and ("free_completed" in dict(events[events.index(("alloc", 8000)) :]))


torch.manual_seed(0)
torch.set_num_threads(4)
warnings.simplefilter("error")
warnings.filterwarnings("ignore", "Sparse|.*profiler_legacy")
for name in sys.argv[1:]:
    globals()[name]()
