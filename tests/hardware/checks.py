"""The checks. Each yields lines for the results, and raises Failed or Unable."""

import json
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor

from machine import HERE, ROOT, Failed, Unable, package_folder, require

ALARMS = {"leak", "garbage", "unfreed"}
MiB = 1 << 20


def seen_in(output):
    return [line.removeprefix("seen ") for line in output.splitlines() if line.startswith("seen ")]


def alarms_in(machine, folder):
    processes = machine.processes(folder)
    require(any(d["peak_live_bytes"] for p in processes for d in p["devices"]), "nothing was recorded")
    return [found for process in processes for found in process["findings"] if found["verdict"] in ALARMS]


def source_line(source, text):
    return next(number for number, line in enumerate(source.read_text().splitlines(), 1) if text in line)


def contract(machine):
    """The contract suite, on the bare driver and under the shim."""
    suite = machine.driver_program("contract", *sorted(ROOT.glob("tests/programs/contract/*.c")))
    cases, wrong = machine.run(suite, "--list").split(), []
    bare, (shimmed, _) = machine.run(suite, may_fail=True), machine.traced(suite, may_fail=True)
    for way, output in [("bare", bare), ("under the shim", shimmed)]:
        require(output.split("\n")[0].endswith(way), f"the suite did not run {way}")
        passed, unable = (re.findall(rf"^{word} (\w+)", output, re.M) for word in ("pass", "unable"))
        wrong += [f"{name} ({way})" for name in cases if name not in passed + unable]
        yield f"{way}: {len(passed)} of {len(cases)} pass" + "".join(f"; unable: {name}" for name in unable)
    yield from seen_in(bare)
    require(not wrong, ", ".join(wrong))


def probes(machine):
    """What NVIDIA's headers leave open, and what the driver's calls cost."""
    program = machine.driver_program("probes", HERE / "probes.cpp")
    yield from seen_in(machine.run(program, 20 if machine.quick else 2000))


def example(machine):
    """The training example learns, gives the same losses every way, and its leak is found."""
    examples = machine.vramtrace.parent / "examples"
    plain = machine.run(examples / "train_cudarc")
    losses = re.findall(r"^step .*?loss +([\d.]+)", plain, re.M)
    require(len(losses) > 1 and float(losses[-1]) < float(losses[0]) / 2, f"the loss did not fall: {losses}")
    yield f"loss {losses[0]} to {losses[-1]}"
    for name in ["train", "train_installed"]:
        folder = machine.out / name
        output = machine.run(examples / name, "--leak", env={"VRAMTRACE_OUTPUT": str(folder)})
        require(output.startswith(plain), f"{name} gives other losses than plain cudarc")
        require_leak(machine, folder, name)
    output, folder = machine.traced(examples / "train_cudarc")
    require(output == plain, "the losses change under the shim")
    require(not alarms_in(machine, folder), "an alarm without --leak")
    require_leak(machine, machine.traced(examples / "train_cudarc", "--leak")[1], "train_cudarc")


def require_leak(machine, folder, name):
    sites = [found["sites"][0] for found in alarms_in(machine, folder) if found["verdict"] == "leak"]
    places = [(os.path.basename(site["file"] or ""), site["line"]) for site in sites]
    expected = (f"{name}.rs", source_line(ROOT / f"examples/{name}.rs", "history.push"))
    require(places == [expected], f"{name} leaks at {expected}, but the report says {places}")


def runtime(machine):
    """A program linked with cudart_static gets the same results under the shim, and its leak is found."""
    source = HERE / "runtime.cu"
    program = machine.runtime_program(source)
    if machine.simulated:
        yield "linked with the simulated runtime, not cudart_static"
    bare, (shimmed, folder) = machine.run(program), machine.traced(program)
    require(bare.split("\n")[0] == shimmed.split("\n")[0], "the results change under the shim")
    yield from seen_in(shimmed)
    require("gives the shim's function" in shimmed, "cudaGetDriverEntryPoint goes around the shim")
    found = [(f["verdict"], f["bytes_per_step"], f["sites"][0]["line"]) for f in alarms_in(machine, folder)]
    expected = ("leak", 3 * MiB, source_line(source, "3 * MiB"))
    require(found == [expected], f"expected {expected}, but the report says {found}")


def cupy(machine):
    """CuPy gets the same results under the shim, and the pages of its pool are seen."""
    if machine.simulated:
        raise Unable("CuPy needs NVIDIA's own driver")
    package_folder("cupy")
    program = [sys.executable, HERE / "with_cupy.py"]
    bare, (shimmed, folder) = machine.run(*program), machine.traced(*program)
    require(bare == shimmed, "the results change under the shim")
    peak = max(device["peak_live_bytes"] for p in machine.processes(folder) for device in p["devices"])
    pooled = json.loads(shimmed)["pool_bytes"]
    yield f"its pool holds {pooled} bytes; the report's peak is {peak}"
    require(peak >= pooled, "part of its pool was not seen")


def training(machine):
    """PyTorch trains to the same bits bare, under the shim, and with --serve; and what a step costs."""
    package_folder("torch")
    program = [sys.executable, HERE / "training.py", 3 if machine.quick else 100]
    env = {"CUBLAS_WORKSPACE_CONFIG": ":4096:8"}
    runs = {
        "bare": machine.run(*program, env=env),
        "vramtrace run": machine.traced(*program, env=env)[0],
        "vramtrace run --serve": machine.traced(*program, env=env, flags=["--serve"])[0],
    }
    results = {way: json.loads(output) for way, output in runs.items()}
    for way, result in results.items():
        yield f"{way}: {result['step_ms']:.2f} ms a step, parameters {result['digest'][:16]}"
    bare = results["bare"]
    require(results["vramtrace run"]["memory"] == bare["memory"], "PyTorch's memory figures change")
    if machine.simulated:
        yield "the parameters are not compared, since PyTorch's kernels do nothing here"
    else:
        require(bare["learned"], "the loss did not fall")
        require(all(result["digest"] == bare["digest"] for result in results.values()), "the bits differ")


def benchmarks(machine):
    """Nanoseconds for one allocation and its free, warm."""
    pairs = 20 if machine.quick else 2000
    program = machine.runtime_program(HERE / "pairs.cu")
    rows = {
        "bare": machine.run(program, pairs),
        "recording off": machine.traced(program, pairs, env={"VRAMTRACE_RECORD": "off"})[0],
        "recording": machine.traced(program, pairs)[0],
    }
    for way, output in rows.items():
        yield from (f"{way}, {line}" for line in output.splitlines())
    torch = package_folder("torch")
    flags = ["-std=c++20", "-DWITH_PYTORCH", f"-I{torch}/include", *machine.cuda_headers()]
    libraries = [
        f"-L{torch}/lib",
        f"-Wl,-rpath,{torch}/lib",
        "-lc10_cuda",
        "-lc10",
        "-Wl,--allow-shlib-undefined",
    ]
    yield machine.run(
        machine.compile("c++", "torch", *flags, "-xc++", HERE / "pairs.cu", *libraries), pairs
    ).strip()


def cases(machine):
    """The leak cases, each as written and fixed."""
    for package in ["torch", "torchvision"]:
        package_folder(package)
    folder = ROOT / "tests/cases"
    names = (
        ["view_pins_storage"] if machine.quick else list(json.loads((folder / "expected.json").read_text()))
    )
    check = [sys.executable, folder / "check.py", "--vramtrace", machine.vramtrace]

    def outcome(name):
        try:
            if "import lightning" in (folder / f"{name}.py").read_text():
                package_folder("lightning")
            machine.run(*check, *["--real"] * (not machine.simulated), name)
        except (Failed, Unable) as error:
            return error

    with ThreadPoolExecutor(min(8, max(1, len(os.sched_getaffinity(0)) // 2))) as pool:
        outcomes = dict(zip(names, pool.map(outcome, names), strict=True))
    yield f"{list(outcomes.values()).count(None)} of {len(names)} pass"
    wrong = [name for name, error in outcomes.items() if isinstance(error, Failed)]
    require(not wrong, ", ".join(wrong))
    if missed := [f"{name} ({error})" for name, error in outcomes.items() if error]:
        raise Unable(", ".join(missed))


# The cases come last, and get whatever time is left.
ALL = {
    check.__name__: check for check in [contract, probes, example, runtime, cupy, training, benchmarks, cases]
}
