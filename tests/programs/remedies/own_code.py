"""Leaks in the user's own containers. test_remedies.py says how this file is cut into programs."""

import collections
import copy
import dataclasses
import queue
import random
import tempfile
import threading

import torch
from torch import nn

FOLLOWED, N, STEPS = False, 3, 24
net = nn.Sequential(nn.Linear(256, 256), nn.Tanh(), nn.Linear(256, 256)).cuda()


def batch():
    return torch.randn(256, 256, device="cuda")


# %% losses_that_are_only_counted: `loss.item()` in place of `loss`: losses keeps
losses = []
for _ in range(STEPS):
    loss = net(batch()).mean()
    losses.append(loss)
print(len(losses))

# %% losses_that_are_stacked: `loss.detach().cpu()`
losses = []
for _ in range(STEPS):
    loss = net(batch()).mean()
    losses.append(loss)
print(torch.stack(losses[-2:]).mean().item())

# %% a_total_that_stays_a_tensor: `(loss * len(x)).detach()`
total = 0.0
for _ in range(STEPS):
    x = batch()
    loss = net(x).mean()
    total += loss * len(x)
print(f"{total.item():.1f}")


# %% a_moving_average: self.mean
class Meter:
    mean = None

    def add(self, value):
        self.mean = value if self.mean is None else 0.9 * self.mean + 0.1 * value


meter = Meter()
for _ in range(STEPS):
    meter.add(net(batch()).mean())

# %% a_total_of_many_elements: `out.detach()`
total = 0
for _ in range(STEPS):
    out = net(batch())
    total = total + out

# %% a_carried_state: before that line
cell, state = nn.GRUCell(256, 256).cuda(), None
for _ in range(STEPS):
    state = cell(batch(), state)
    state.sum().backward(retain_graph=True)

# %% a_state_that_is_read_earlier: add `sample = sample.detach()
sample = batch()
for _ in range(STEPS):
    noise = net(sample)
    sample = torch.lerp(sample, noise, 0.1)

# %% a_carried_pair: state = state and tuple(
cell, state = nn.LSTMCell(256, 256).cuda(), None
for _ in range(STEPS):
    state = cell(batch(), state)
    state[0].sum().backward(retain_graph=True)

# %% two_carried_states: c = c.detach() if
cell, h, c = nn.LSTMCell(256, 256).cuda(), batch(), batch()
for _ in range(STEPS):
    h, c = cell(batch(), (h, c))
    h.sum().backward(retain_graph=True)

# %% rows_of_a_log: `out.detach().cpu()` in place of `out`
log = []
for step in range(STEPS):
    out = net(batch())
    log.append(
        {
            "step": step,  # not a tensor
            "loss": out.mean(),
            "out": out,
        }
    )

# %% mixed_tuples: hasattr
log = []
for step in range(STEPS):
    x = batch()
    log.append((step, x, net(x)))


# %% records: `net(batch()).detach().cpu()`
@dataclasses.dataclass
class Record:
    step: int
    out: torch.Tensor


records = collections.deque()
for step in range(STEPS):
    records.append(Record(step=step, out=net(batch())))

# %% an_opaque_object: del kept[:-N]
kept = []
for _ in range(STEPS):
    kept.append(torch.distributions.Normal(net(batch()), 1.0, validate_args=False))

# %% two_lists_with_one_graph: Also,
outputs, losses = [], []
for _ in range(STEPS):
    out = net(batch())
    outputs.append(out)
    losses.append(out.mean())

# %% lists_in_a_dictionary: seen
seen = {}
for name in ("0", "2"):
    net.get_submodule(name).register_forward_hook(
        lambda layer, _, out: seen.setdefault(id(layer), []).append(out.detach())
    )
for _ in range(STEPS):
    net(batch())

# %% a_list_that_a_later_loop_names: del seen[0][:-N]
seen = collections.defaultdict(list)
for step in range(STEPS):
    seen[0].append(batch())
    if step % 10 == 9:
        for values in seen.values():
            values[-1].sum()

# %% rows_of_each_batch: for v in
rows = []
for _ in range(STEPS):
    rows.extend(batch().chunk(2))

# %% views: `batch()[0].detach().cpu()`
firsts = []
for _ in range(STEPS):
    firsts.append(batch()[0])

# %% a_comprehension: `net(batch()).detach().cpu()`
outputs = [net(batch()) for _ in range(STEPS)]

# %% state_dicts: {k: v.detach().cpu() for k, v in
best = {}
for step in range(STEPS):
    net(batch()).sum().backward()
    best[step] = copy.deepcopy(net.state_dict())

# %% copies_of_a_model: `copy.deepcopy(net).cpu()`
copies = []
for _ in range(STEPS):
    net(batch()).sum().backward()
    copies.append(copy.deepcopy(net))

# %% models_that_are_used_again: `copy.deepcopy(model).cpu()` in place of `model`
runs = []
for step in range(STEPS):
    model = nn.Linear(256, 256).cuda()
    runs.append({"model": model, "score": step})
    model(batch())
min(runs, key=lambda run: run["score"])["model"].cuda()(batch())


# %% a_hook_that_is_a_lambda: as a def, and end it with `del seen[:-N]`
def note(_, __, out):
    list.append(seen, out)
    del seen[:-N]


seen = []
net[0].register_forward_hook(note if FOLLOWED else lambda _, __, out: seen.append(out))
for _ in range(STEPS):
    with torch.no_grad():
        net(batch())
    (seen[-1] + batch()).sum()


# %% weights_of_which_the_best_is_wanted: {k: v.cpu() for k, v in
def run():
    model = nn.Linear(256, 256).cuda()
    model(batch())
    runs.append({"weights": model.state_dict()})


runs, best = [], 0
for _ in range(STEPS):
    run()
nn.Linear(256, 256).cuda().load_state_dict(runs[best]["weights"])


# %% models_that_keep_their_parents: elite.parent.parent = None
class Individual:
    def __init__(self, model, parent):
        self.model, self.parent = model, parent


elite = Individual(net, None)
for _ in range(STEPS):
    elite = Individual(copy.deepcopy(elite.model), elite)
    elite.model(batch())


# %% a_bounded_population_of_descendants: child.parent.parent = None
class Candidate:
    def __init__(self, parent):
        self.weights, self.parent = net(batch()).detach(), parent


population = collections.deque([Candidate(None)], maxlen=4)
for _ in range(STEPS):
    child = Candidate(population[-1])
    population.append(child)

# %% a_cache_that_never_hits: del masks[next(iter(masks))]
masks = {}


def mask(key):
    if key not in masks:
        masks[key] = batch()
    return masks[key]


for step in range(STEPS):
    net(batch() * mask(step))

# %% entries_that_are_looked_up_once: del inputs[next(iter(inputs))]
inputs = {}


def finish(key):
    return inputs[key] * batch()


def begin(key):
    inputs[key] = batch()


for step in range(STEPS):
    begin(step)
    finish(step)

# %% tensors_as_keys: hash by identity
sizes = {}
for _ in range(STEPS):
    x = batch()
    sizes[x] = len(x)

# %% a_set: seen.pop()
seen = set()
for _ in range(STEPS):
    seen.add(batch())

# %% a_deque_that_is_drawn_from: replay.popleft()
replay = collections.deque()
for _ in range(STEPS):
    replay.append(batch())
    net(random.choice(replay))

# %% a_joined_bank: [:, -N:]
bank = torch.empty(256, 0, device="cuda")
for _ in range(STEPS):
    bank = torch.cat([bank, batch()], dim=1)

# %% errors_that_are_counted: `str(error)`
errors = []


def attempt():
    x = batch()
    raise ValueError(x.shape)


for _ in range(STEPS):
    try:
        attempt()
    except ValueError as error:
        errors.append(error)

# %% errors_that_are_read: with_traceback(None)
errors = []


def attempt():
    x = batch()
    raise ValueError(x.shape)


for step in range(STEPS):
    try:
        attempt()
    except ValueError as error:
        errors.append((step, error))
print(errors[0][1].args)

# %% closures: del later[:-N]
later = []
for _ in range(STEPS):
    later.append(lambda x=batch(): x.sum())  # noqa: B008

# %% an_unread_queue: `batch().cpu()`
jobs = queue.Queue()
for _ in range(STEPS):
    jobs.put(batch())

# %% a_store_through_a_parameter: `x.detach().cpu()`
kept = []


def note(where, x):
    where.append(x)


for _ in range(STEPS):
    note(kept, batch())

# %% a_store_through_a_variable: `batch().detach().cpu()`
groups = {}
for step in range(STEPS):
    group = groups.setdefault(step % 2, [])
    group.append(batch())

# %% a_store_that_is_not_found: `del kept[:-N]` at the end of each step
kept = []
for _ in range(STEPS):
    list.append(kept, batch())
    # fix here

# %% a_collection_of_ones_own: empty or bound kept
kept = type("Kept", (dict,), {})()
for step in range(STEPS):
    kept.__setitem__(step, batch())
    if FOLLOWED:
        kept.clear()


# %% a_logger_of_tensors_and_numbers: hasattr(value, "detach")
class Logger:
    def __init__(self):
        self.history = collections.defaultdict(list)

    def log(self, **values):
        for name, value in values.items():
            self.history[name].append(value)


logger = Logger()
for step in range(STEPS):
    logger.log(loss=net(batch()).mean(), rate=0.1 * step)


# %% a_meter_of_tensors_and_numbers: self.sum = self.sum.detach() if
class Meter:
    def __init__(self):
        self.reset()

    def reset(self):
        self.sum = self.count = 0

    def update(self, value, n=1):
        self.last = value
        self.sum += value * n
        self.count += n
        self.mean = self.sum / self.count


losses, seconds = Meter(), Meter()
for _ in range(STEPS):
    losses.update(net(batch()).mean(), 256)
    seconds.update(0.5)

# %% totals_by_key: `net(batch()).mean().detach()`
totals = collections.defaultdict(float)
for step in range(STEPS):
    totals[step % 3] += net(batch()).mean()
print(totals[0].item())

# %% a_mean_that_changes_in_place: `center.detach_()`
center = torch.zeros(256, device="cuda")
for _ in range(STEPS):
    center.mul_(0.9).add_(net(batch()).mean(0), alpha=0.1)

# %% a_ring_in_a_tensor: `net(batch())[0].detach()`
ring = torch.zeros(4, 256, device="cuda")
for step in range(STEPS):
    ring[step % 4] = net(batch())[0]

# %% a_state_for_each_layer: states = states and [
cells, states = nn.ModuleList([nn.GRUCell(256, 256), nn.GRUCell(256, 256)]).cuda(), [batch(), batch()]


def advance(x, before):
    return [cell(x, state) for cell, state in zip(cells, before, strict=True)]


for _ in range(STEPS):
    states = advance(batch(), states)
    sum(states).sum().backward(retain_graph=True)

# %% states_by_key: states[id(cell)] = states[id(cell)].detach()
cells = [nn.GRUCell(256, 256).cuda() for _ in range(3)]
states = {id(cell): batch() for cell in cells}
for _ in range(STEPS):
    for cell in cells:
        states[id(cell)] = cell(batch(), states[id(cell)])


# %% an_input_that_is_returned: `x = x.detach().requires_grad_()`
def attack(x):
    for _ in range(STEPS):
        (gradient,) = torch.autograd.grad(net(x).sum(), x)
        x = (x + gradient).clamp(0, 1)
    return x


result = attack(batch().requires_grad_())

# %% a_window_that_slides: `torch.cat([window[1:], net(window)[-1:]]).detach()` in place
window = batch()
for _ in range(STEPS):
    window = torch.cat([window[1:], net(window)[-1:]])


# %% forces_from_an_energy: `place = place.detach().requires_grad_()`
def forces_at(place):
    energy = net(place).sum()
    return energy, torch.autograd.grad(energy, place, create_graph=True)[0]


place = batch().requires_grad_()
for _ in range(STEPS):
    energy, forces = forces_at(place)
    place = place + 0.1 * forces

# %% a_buffer_that_is_joined: [-N:]
net.register_buffer("negatives", batch())
for _ in range(STEPS):
    x = net(batch())
    scores = x @ net.negatives.T
    net.negatives = torch.cat([x.detach(), net.negatives])
    scores.sum().backward()

# %% an_input_that_is_optimised: `x = x.detach().requires_grad_()`
x = batch().requires_grad_()
for _ in range(STEPS):
    (gradient,) = torch.autograd.grad(net(x).sum(), x)
    x = (x + gradient).clamp(0, 1)


# %% a_linked_list: last.before.before = None
class Frame:
    def __init__(self, before):
        self.before, self.x = before, batch()


last = None
for _ in range(STEPS):
    last = Frame(last)


# %% terms_that_were_trained_on: del terms[:-N]
def run():
    out = net(batch())
    terms.append(out)


terms = []
run()
terms.pop().sum().backward()
with torch.no_grad():
    for _ in range(STEPS):
        run()

# %% entries_that_another_phase_trains_on: del terms[:-N]
terms = []


def play(moves):
    for _ in range(moves):
        terms.append(net(batch()).exp())


play(2)
torch.stack(terms).square().mean().backward()
terms.clear()
play(STEPS)

# %% entries_that_are_read_later: store them without runs[*][1]['params']
runs = []
for step in range(STEPS):
    group = {"params": [batch(), batch()], "rate": step}
    runs.append((step, group))
print(min(runs)[1]["rate"])

# %% two_lists_with_the_same_tensors: Also,
by_step, everything = {}, []
for step in range(STEPS):
    x = batch()
    by_step[step] = x
    everything.append(x)

# %% two_statements_with_one_list: Also,
kept = []
for _ in range(STEPS):
    x = batch()
    kept.append(x)
    y = batch()
    kept.append(y)

# %% only_the_latest_is_used: del history[:-N]
history = [batch()]


def change(x):
    return x - history[-1]


for _ in range(STEPS):
    x = batch()
    change(x)
    history.append(x)

# %% outputs_that_are_used_with_their_graphs: `net(batch())[:8].exp().detach()`
outputs = []
for _ in range(STEPS):
    outputs.append(net(batch())[:8].exp())
torch.cat(outputs) @ batch()

# %% views_that_are_used: `batch()[0].detach().clone()`
firsts = []
for _ in range(STEPS):
    firsts.append(batch()[0])
torch.stack(firsts) @ batch()

# %% features_that_are_gathered: to gather it in host memory
features = []
for _ in range(STEPS):
    features.append(batch())
torch.cat(features).mean().item()

# %% features_that_are_used_in_parts: gather and use it in smaller parts
features = []
for _ in range(STEPS):
    features.append(collections.UserList([batch()]))
    if FOLLOWED and len(features) == N:
        torch.cat([feature[0] for feature in features]).sum()
        features.clear()
features and torch.cat([feature[0] for feature in features]).sum()

# %% a_buffer_that_is_filling: a lower bound makes it smaller
replay = collections.deque(maxlen=N if FOLLOWED else 100)
for _ in range(STEPS):
    replay.append(batch())
    net(random.choice(replay))

# %% a_text_that_is_generated: shorter sequences
keys, text = batch(), batch()
with torch.no_grad():
    for _ in range(N if FOLLOWED else STEPS):
        keys = torch.cat([keys, net(text[-256:])])
        text = torch.cat([text, batch() * keys.mean(0)])

# %% a_model_that_is_no_longer_used: `teacher = None`
teacher = nn.Linear(256, 4096).cuda()
teacher(batch())
# fix here
for _ in range(STEPS):
    net(batch())


# %% a_graph_through_another_name: put .detach() on what you store in state.total
class State:
    total = 0


state = State()
for _ in range(STEPS):
    loss = net(batch()).mean()
    vars(state).update(total=state.total + (loss.detach() if FOLLOWED else loss))


# %% a_shared_default: the default of seen
def note(x, seen=None if FOLLOWED else []):
    seen = [] if seen is None else seen
    seen.append(x)


for _ in range(STEPS):
    note(batch())


# %% layers_made_in_forward: make them once, in __init__
class Growing(nn.Module):
    def __init__(self):
        super().__init__()
        self.heads = nn.ModuleList([nn.Linear(256, 256).cuda()] * FOLLOWED)

    def forward(self, x):
        if not FOLLOWED:
            self.heads.append(nn.Linear(256, 256).cuda())
        return self.heads[-1](x)


model = Growing()
for _ in range(STEPS):
    model(batch())


# %% buffers_made_in_forward: gains a buffer under a new name
for step in range(STEPS):
    net.register_buffer("mask" if FOLLOWED else f"mask_{step}", batch())
    net(batch())


# %% wrappers_of_wrappers: let previous be that
def wrap(previous, bias):
    return lambda x: x + bias if net.training else previous(x)


original = net.forward
for _ in range(STEPS):
    net.forward = wrap(original if FOLLOWED else net.forward, batch())
    net(batch())

# %% entries_that_meet_the_device_again: del recent[:-N]
recent = []


def score():
    return sum(kept @ batch() for kept in recent[::-1][:2])


for step in range(STEPS):
    recent.append(batch())
    if step % 2:
        score()

# %% a_window_on_the_wrong_side: [-N:]
bank = batch()
for _ in range(STEPS):
    bank = torch.cat([bank, batch()])[:, -256:]


# %% threads_that_never_end: let them return
def serve(x):
    FOLLOWED or threading.Event().wait()


for _ in range(STEPS):
    thread = threading.Thread(target=serve, args=[batch()], daemon=True)
    thread.start()
    thread.join(None if FOLLOWED else 0.01)


# %% threads_that_each_keep_a_model: let them return
def serve(model):
    FOLLOWED or threading.Event().wait()


for _ in range(STEPS):
    thread = threading.Thread(target=serve, args=[nn.Linear(256, 256).cuda()], daemon=True)
    net(batch())
    thread.start()
    thread.join(None if FOLLOWED else 0.01)


# %% a_cycle: set <Node>.
class Node:
    def __init__(self, parent):
        self.parent, self.x = parent, batch()
        self.child = None if parent else Node(self)


for _ in range(STEPS):
    Node(None)


# %% a_cycle_that_is_broken: set <Node>.child to None
class Node:
    def __init__(self):
        self.child, self.x = self, batch()


for _ in range(STEPS):
    node = Node()
    if FOLLOWED:
        node.child = None


# %% a_function_that_calls_itself: `visit = None`
def total(x):
    def visit(depth):
        return visit(depth - 1) if depth else x.sum()

    result = visit(2)
    # fix here
    return result


for _ in range(STEPS):
    total(batch())

# %% a_checkpoint: map_location
with tempfile.TemporaryFile() as file:
    torch.save({"weights": net.state_dict(), "epoch": 3}, file)
    file.seek(0)
    checkpoint = torch.load(
        file,
        # fix argument
    )
net.load_state_dict(checkpoint["weights"])
for _ in range(STEPS):
    print(net(batch()).shape, checkpoint["epoch"])
