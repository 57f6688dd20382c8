"""Checks of Python programs. Each yields the name of a case and a function that runs it."""

import json
import re
import sys
from functools import partial
from importlib.util import find_spec

from machine import HERE, ROOT, package_folder
from outcomes import Unable, require

MiB = 1 << 20
DETERMINISTIC = {"CUBLAS_WORKSPACE_CONFIG": ":4096:8"}
WAYS = {"vramtrace run": [], "vramtrace run --serve": ["--serve"]}
# The simulator cannot know cuDNN's workspaces, so its peak is an estimate.
MOST_PEAK_ERROR = 0.1


def result_of(output):
    """Libraries may print too, so a program's result is its last line of JSON."""
    return json.loads(re.findall(r"^\{.*", output, re.M)[-1])


def same_every_way(machine, script, *arguments, env=None, ways=WAYS, memory_repeats=True):
    """Cases for a PyTorch program that prints `values`, `sound`, `memory` and perhaps `step_ms`."""
    package_folder("torch")
    program, env = [sys.executable, HERE / script, *arguments], {**DETERMINISTIC, **(env or {})}
    bare = result_of(machine.control(*program, env=env))

    def timing(result):
        return [f"{result['step_ms']:.2f} ms a step"] if "step_ms" in result else []

    def control():
        # Many kernels do nothing on the simulator, so there nothing learns and nothing lags.
        if not bare["sound"] and not machine.simulated:
            raise Unable(f"the program did not do what it is there to do: {bare}")
        return timing(bare)

    def shimmed(flags):
        output, folder = machine.traced(*program, env=env, flags=flags)
        result = result_of(output)
        require(result["values"] == bare["values"], f"it gives {result['values']}, but {bare['values']} bare")
        # Under --serve another allocator rounds the sizes.
        if memory_repeats and not flags:
            require(
                result["memory"] == bare["memory"],
                f"PyTorch counts {result['memory']}, but {bare['memory']} bare",
            )
        peak, pytorchs = machine.peak(folder), result["memory"][1]
        require(flags or peak >= pytorchs, f"the report's peak is {peak}, below PyTorch's {pytorchs}")
        alarms = [(found["verdict"], found["bytes"], found["sites"][:1]) for found in machine.alarms(folder)]
        require(not alarms, f"false alarms: {alarms}")
        return timing(result)

    yield "bare", control
    for way, flags in ways.items():
        yield way, partial(shimmed, flags)


def training(machine):
    """PyTorch trains to the same bits bare, under the shim, and with --serve; and what a step costs."""
    yield from same_every_way(machine, "training.py", 3 if machine.quick else 100)


def lag(machine):
    """Blocks are freed and reused while a slow GPU has yet to read them."""
    yield from same_every_way(machine, "features.py", "lag")


def graphs(machine):
    """A training step is captured in a CUDA graph, and replayed between other allocations."""
    yield from same_every_way(machine, "features.py", "graphs")


def expandable(machine):
    """PyTorch trains to the same bits with its expandable segments."""
    env, ways = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}, {"vramtrace run": []}
    yield from same_every_way(machine, "training.py", 3 if machine.quick else 30, env=env, ways=ways)


def compiled(machine):
    """A model under torch.compile, whose kernels Triton loads and launches through the driver."""
    if machine.simulated:
        raise Unable("the simulated GPU does not run Triton's kernels")
    package_folder("triton")
    # Only the first run compiles and tunes, which takes memory.
    yield from same_every_way(machine, "features.py", "compiled", memory_repeats=False)


def nccl(machine):
    """DistributedDataParallel and NCCL's collectives, with one rank."""
    # A thread of PyTorch's lets go of a collective's tensors in its own time.
    yield from same_every_way(machine, "features.py", "nccl", memory_repeats=False)


def threads(machine):
    """Looking for holders keeps no thread's tensors alive, and holds no thread up."""
    package_folder("torch")
    folder = ROOT / "tests/programs/holders"

    def worker():
        # Its products are large, and their values do not matter.
        program, env = (
            [sys.executable, folder / "worker_oom.py", 1],
            {"TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "1"},
        )
        bare, shimmed = machine.control(*program, env=env), machine.traced(*program, env=env)[0]
        require(shimmed == bare, f"it says {shimmed.strip()!r}, but {bare.strip()!r} bare")
        return bare.splitlines()

    def finalizer():
        output = machine.traced(sys.executable, folder / "finalizer_lock_hang.py", "--timed")[0]
        require(float(re.search(r"longest pause ([\d.]+)", output)[1]) < 5, output.strip())
        return output.splitlines()

    yield "inference on a worker thread", worker
    yield "a finalizer that takes a lock", finalizer


def peaks(machine):
    """A training step's peak on this GPU, beside the simulator's with the same capability and memory."""
    alike = {
        "VRAMTRACE_SIM_CAPABILITY": machine.driver.capability,
        "VRAMTRACE_SIM_MEMORY": str(machine.driver.memory),
    }

    def compare(*arguments):
        package_folder("torchvision")
        program = [sys.executable, HERE / "peaks.py", *arguments]
        here = result_of(machine.control(*program))
        simulated = result_of(machine.run(machine.vramtrace, "sim", "--", *program, env=alike))
        errors = {name: simulated[name] / here[name] - 1 for name in here}
        lines = [
            f"{name}: {here[name] / MiB:.1f} MiB here, {simulated[name] / MiB:.1f} simulated, "
            f"{errors[name]:+.1%}"
            for name in here
        ]
        require(abs(errors["allocated"]) <= MOST_PEAK_ERROR, "; ".join(lines))
        return lines

    for model, batch in (
        [("resnet18", 2)] if machine.quick else [("transformer", 16), ("resnet50", 32), ("lstm", 64)]
    ):
        yield f"{model}, batch {batch}", partial(compare, model, batch)


def same_under_the_shim(machine, script, env=None):
    """For a program that prints its `values` and the `bytes` that it is known to have had at once."""
    program = [sys.executable, HERE / script]
    bare = result_of(machine.control(*program, env=env))
    output, folder = machine.traced(*program, env=env)
    shimmed, peak = result_of(output), machine.peak(folder)
    require(shimmed["values"] == bare["values"], "the results change under the shim")
    require(peak >= shimmed["bytes"], f"it had {shimmed['bytes']} bytes, but the report's peak is {peak}")
    return [f"it had {shimmed['bytes']} bytes; the report's peak is {peak}"]


def jax(machine):
    """JAX gets the same results under the shim with each of its allocators, and their memory is seen."""
    if machine.simulated:
        raise Unable("JAX needs NVIDIA's own driver")
    package_folder("jax")
    for allocator in ("bfc", "platform", "cuda_async"):
        env = {
            "JAX_PLATFORMS": "cuda",
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            "XLA_PYTHON_CLIENT_ALLOCATOR": allocator,
        }
        yield allocator, partial(same_under_the_shim, machine, "with_jax.py", env)


def cupy(machine):
    """CuPy gets the same results under the shim, and the pages of its pool are seen."""
    if machine.simulated:
        raise Unable("CuPy needs NVIDIA's own driver")
    package_folder("cupy")
    yield "its default pool", partial(same_under_the_shim, machine, "with_cupy.py")


def cases(machine):
    """The leak cases, each as written and fixed."""
    folder = ROOT / "tests/cases"
    check = [sys.executable, folder / "check.py", "--vramtrace", machine.vramtrace]

    def run(name):
        imported = re.findall(r"^(?:import|from) (\w+)", (folder / f"{name}.py").read_text(), re.M)
        if missing := [module for module in imported if not find_spec(module)]:
            raise Unable(f"{sys.executable} has no {missing[0]}")
        finished = machine.attempt(*check, *["--real"] * (not machine.simulated), name)
        require(finished.status == 0, " ".join(finished.stdout.split()) or finished.last_line)

    for name in (
        ["view_pins_storage"] if machine.quick else json.loads((folder / "expected.json").read_text())
    ):
        yield name, partial(run, name)
