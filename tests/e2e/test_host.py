"""Host memory. Nothing here uses a GPU, or the simulated one unless it says so."""

import subprocess
import sys

import pytest
from support import ALARMS, PROGRAMS, PYTHON, ROOT, Run, line_of, traced, vramtrace

HOST = PROGRAMS / "host"
CASES = ROOT / "tests/cases"
MIB = 1 << 20


def on_host(folder, *program, **options):
    done = vramtrace("run", "--host", "-o", folder, "--", *program, **options)
    return Run(done.stdout, done.stderr, folder)


def growth_by_line(run):
    """Lines that grow together are one finding, so each gets its share of the rate."""
    return {
        site["line"]: leak["bytes_per_step"] * site["bytes"] / leak["bytes"]
        for leak in run.findings(*ALARMS)
        for site in leak["sites"]
    }


def expected_growth(source, rates):
    return {
        line_of(HOST / source, f"// {mark}"): pytest.approx(rate, rel=0.1) for mark, rate in rates.items()
    }


def lines(finding):
    return {site["line"] for site in finding["sites"]}


def host_memory(run):
    (process,) = run.report["processes"]
    return process["host_memory"]


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    folder = tmp_path_factory.mktemp("host")

    def build(compiler, source, name, *flags):
        if not (folder / name).exists():
            subprocess.run([compiler, "-g", *flags, HOST / source, "-o", folder / name], check=True)
        return folder / name

    return build


@pytest.fixture
def leak(build):
    return build("cc", "leak.c", "leak", "-O1", "-pthread")


# The longer run makes enough blocks that most of it is sampled.
@pytest.mark.parametrize(("steps", "churn"), [(50, 3), (1500, 500)])
def test_a_c_leak_is_traced_to_its_line(tmp_path, leak, steps, churn):
    run = on_host(tmp_path, leak, "leak", steps, churn)
    assert run.stdout == "done\n"
    assert growth_by_line(run) == expected_growth("leak.c", {"small": 12_000})
    (finding,) = run.findings("leak")
    assert finding["memory"] == "host" and finding["bytes"] == pytest.approx(12_000 * steps, rel=0.1)


def test_our_own_memory_is_not_the_programs(tmp_path, leak):
    run = on_host(tmp_path, leak, "healthy", 2000, 200)
    assert not run.findings(*ALARMS, "fragmentation")
    # The program holds its table and nothing else.
    assert host_memory(run)["split"]["other_heap"]["bytes"] < 4.5 * MIB
    assert [finding["bytes"] for finding in run.findings()] == [4 * MIB]


def test_every_form_of_malloc_and_mmap_is_seen(tmp_path, leak):
    rates = {"calloc": 3000, "realloc": 5000, "posix_memalign": 7000, "aligned_alloc": 6400, "memalign": 9000}
    run = on_host(tmp_path, leak, "forms", 30, 3)
    assert growth_by_line(run) == expected_growth("leak.c", {**rates, "mmap": 3 << 16})


@pytest.mark.parametrize(("mode", "status"), [("threads", 0), ("fork", 0), ("kill", 128 + 9)])
def test_threads_children_and_sigkill(tmp_path, leak, mode, status):
    run = on_host(tmp_path, leak, mode, 400, 100, status=status)
    (finding,) = run.findings(*ALARMS)
    assert lines(finding) == {line_of(HOST / "leak.c", "// small")}
    assert finding["bytes"] > 300 * 12_000


@pytest.mark.parametrize("malloc", ["glibc", "libjemalloc.so.2", "libtcmalloc_minimal.so.4"])
def test_new_is_seen_once_and_goes_to_the_programs_allocator(tmp_path, build, malloc):
    program = build("c++", "leak.cpp", "new", "-O1", "-std=c++17")
    run = on_host(tmp_path, program, env={} if malloc == "glibc" else {"LD_PRELOAD": malloc})
    rates = {"array": 30_000, "aligned": 4096, "nothrow": 20_000}
    assert growth_by_line(run) == expected_growth("leak.cpp", rates)
    assert run.report["processes"][0]["facts"]["malloc"].startswith(malloc)


def test_new_works_in_a_cpp_runtime_that_is_loaded_late(tmp_path, build):
    library = build("c++", "leak.cpp", "new.so", "-O1", "-std=c++17", "-shared", "-fPIC")
    load = "import ctypes, sys; sys.exit(ctypes.CDLL(sys.argv[1]).run())"
    run = on_host(tmp_path, PYTHON, "-c", load, library)
    assert sum(leak["bytes_per_step"] for leak in run.findings("leak")) == pytest.approx(54_096, rel=0.1)


def test_unwinding_after_a_jit_has_registered_frames_does_not_deadlock(tmp_path, build):
    assert on_host(tmp_path, build("c++", "registered_frames.cpp", "jit", "-O1")).stdout == "unwound\n"


def test_a_rust_leak_is_traced_to_its_line(tmp_path, build):
    run = on_host(tmp_path, build("rustc", "leak.rs", "rust", "-O", "--edition=2021"))
    assert growth_by_line(run) == expected_growth("leak.rs", {"kept": 4000})


def test_a_shell_leaves_no_capture_and_the_environment_stays_private(tmp_path, leak):
    variables = {"API_TOKEN": "hunter2", "MALLOC_ARENA_MAX": "2"}
    run = on_host(tmp_path, "sh", "-c", 'ls / >/dev/null; "$0" healthy 10 1; true', leak, env=variables)
    (process,) = run.report["processes"]
    assert process["facts"]["MALLOC_ARENA_MAX"] == "2" and process["facts"]["glibc"]
    assert not any(b"hunter2" in capture.read_bytes() for capture in tmp_path.iterdir())


def test_numpy_arrays_have_steps_and_a_holder_without_pytorch(tmp_path):
    program = HOST / "numpy_leak.py"
    (finding,) = on_host(tmp_path / "leak", PYTHON, program, "leak").findings(*ALARMS)
    assert line_of(program, "# kept") in lines(finding) and "history" in finding["holder"]
    assert finding["bytes_per_step"] == pytest.approx(80_000, rel=0.1)
    (finding,) = on_host(tmp_path / "cycle", PYTHON, program, "cycle").findings(*ALARMS)
    assert finding["verdict"] == "garbage" and line_of(program, "# kept") in lines(finding)
    assert not on_host(tmp_path / "healthy", PYTHON, program, "healthy").findings(*ALARMS)


def test_imports_raise_no_finding(tmp_path):
    run = on_host(tmp_path, PYTHON, "-c", "import torch")
    assert run.report["processes"] and run.findings() == []


def test_survivors_that_pin_the_heap_are_named_and_the_remedy_works(tmp_path):
    program = [PYTHON, CASES / "host_growth.py", "--device", "cpu", "--steps", 24]
    steady = {"OMP_NUM_THREADS": "1", "PYTHONHASHSEED": "0"}
    run = on_host(tmp_path / "plain", *program, env=steady)
    model = {line_of(program[1], "torch.tanh(layer(x))"), line_of(program[1], "torch.autograd.grad(")}
    leak = run.findings("leak")[0]
    assert model <= lines(leak) and "smoothed" in leak["holder"]
    (pinned,) = run.findings("fragmentation")
    assert model <= lines(pinned)

    memory = host_memory(run)
    parts = [*memory["split"].values(), memory["files"]]
    assert sum(part["bytes"] for part in parts) == memory["resident"]["bytes"]
    assert memory["split"]["kept_by_malloc"]["bytes_per_step"] > memory["resident"]["bytes_per_step"] / 2
    facts = run.report["processes"][0]["facts"]
    assert facts["python"].startswith("{}.{}".format(*sys.version_info)) and facts["torch"].startswith("2.11")
    assert int(facts["torch threads"]) > 0

    (setting,) = [word.rstrip(",") for word in pinned["advice"].split() if "=" in word]
    cured = on_host(tmp_path / "cured", *program, env=steady | dict([setting.split("=")]))
    assert not cured.findings("fragmentation")
    assert host_memory(cured)["resident"]["bytes_per_step"] < memory["resident"]["bytes_per_step"] / 4


@pytest.mark.parametrize("seed", ["0", "1", "2"])
def test_holes_are_named_whenever_they_make_resident_memory_climb(tmp_path, seed):
    run = on_host(tmp_path, PYTHON, HOST / "survivors.py", env={"PYTHONHASHSEED": seed})
    # Whether malloc leaves holes depends on everything that the process did before.
    rate = host_memory(run)["resident"]["bytes_per_step"]
    assert run.findings("fragmentation") or rate < MIB


def test_pytorchs_pinned_cache_is_a_librarys(tmp_path):
    run = traced(tmp_path, PYTHON, CASES / "pinned_cache.py", flags=["--host"])
    (cache,) = [finding for finding in run.findings("library") if "pinned" in finding["holder"]]
    assert cache["bytes"] == pytest.approx(128 * MIB, rel=0.01) and not run.findings(*ALARMS)


def test_pages_that_a_worker_copies_are_a_leak_and_its_end_is_no_kill(tmp_path):
    program = [PYTHON, CASES / "worker_copy_on_read.py"]
    run = on_host(tmp_path / "lists", *program)
    (leak,) = run.findings(*ALARMS)
    assert "copied from the parent" in leak["what"] and "killed" not in run.stderr
    assert not on_host(tmp_path / "arrays", *program, "--fixed").findings(*ALARMS)


def test_onednns_cache_is_a_librarys(tmp_path):
    program = CASES / "onednn_shapes.py"
    run = on_host(tmp_path, PYTHON, program, "--device", "cpu")
    assert not run.findings(*ALARMS)
    (cache,) = [finding for finding in run.findings("library") if "oneDNN" in finding["holder"]]
    assert line_of(program, "frontend(clip)") in lines(cache) and cache["bytes_per_step"] > 0
    assert "ONEDNN_PRIMITIVE_CACHE_CAPACITY" in cache["advice"]


def test_cpu_tensors_are_exact_and_have_holders(tmp_path):
    program = CASES / "hook_outputs.py"
    (finding,) = on_host(tmp_path, PYTHON, program, "--device", "cpu").findings(*ALARMS)
    assert "probe.seen" in finding["holder"]
    assert finding["bytes_per_step"] == pytest.approx(786_432, rel=0.02)


def test_workers_are_followed_and_what_they_share_counts_once(tmp_path):
    program = HOST / "workers.py"
    report = on_host(tmp_path, PYTHON, program).report
    workers = [process for process in report["processes"] if process["host_memory"]["private_bytes"]]
    (parent,) = [process for process in report["processes"] if process not in workers]
    assert len(workers) == 2
    for worker in workers:
        (finding,) = [finding for finding in worker["findings"] if finding["verdict"] in ALARMS]
        assert line_of(program, "# cached") in lines(finding)
        assert worker["host_memory"]["resident"]["bytes"] > 256 * MIB
    # How many of the parent's pages a worker copies depends on when its collector and its walks run.
    added = report["resident_bytes"] - parent["host_memory"]["resident"]["bytes"]
    assert 0 < added < len(workers) * 256 * MIB


def test_the_simulated_gpus_memory_is_not_the_programs(tmp_path):
    run = traced(tmp_path, PYTHON, HOST / "device_copies.py", flags=["--host"])
    assert [finding["memory"] for finding in run.findings(*ALARMS)] == ["device"]
    assert abs(host_memory(run)["resident"]["bytes_per_step"]) < MIB / 8


def test_a_host_run_on_the_simulated_gpu_says_so_even_if_it_never_used_it(tmp_path, leak):
    assert traced(tmp_path, leak, "healthy", 10, 1, flags=["--host"]).report["simulated"]


def test_growth_without_the_flag_suggests_it(tmp_path):
    done = vramtrace("run", "-o", tmp_path / "no-cuda", "--", PYTHON, HOST / "grows_while_watched.py")
    assert "kept growing" in done.stderr and "--host" in done.stderr
    with_cuda = traced(tmp_path / "cuda", PYTHON, HOST / "device_copies.py", "and-host")
    assert "kept growing" in with_cuda.stderr and "--host" in with_cuda.stderr
    assert "--host" not in traced(tmp_path / "level", PYTHON, HOST / "device_copies.py").stderr
