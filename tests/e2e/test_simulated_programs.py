"""Programs that values steer, or that span ranks, run on the simulated GPU and are told of its limits."""

import json
import re

import pytest
from support import ALARMS, PROGRAMS, PYTHON, line_of, traced, vramtrace

SOURCES = PROGRAMS / "sim"
TORCHRUN = [PYTHON, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
TORCHRUN += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
LIMIT = "vramtrace sim: limit: "
MiB = 1 << 20


def values(*checks, flags=(), **settings):
    env = {f"VRAMTRACE_SIM_{name.upper()}": value for name, value in settings.items()}
    return vramtrace("sim", *flags, "--", PYTHON, SOURCES / "values.py", *checks, env=env)


def said(done):
    """Whichever test comes first also compiles."""
    return [line for line in done.stderr.splitlines() if not line.startswith("vramtrace sim: compiling")]


# PyTorch takes cuDNN's attention on an H100.
@pytest.mark.parametrize("gpu", ["T4", "H100"])
def test_values_are_those_of_the_cpu_and_nothing_is_said(gpu):
    checks = [
        "unseen",
        "integers",
        "sizes",
        "training",
        "experts",
        "randomness",
        "real_faults_stay",
        "counted_allocations",
    ]
    assert said(values(*checks, flags=["--gpu", gpu])) == []


def test_values_change_no_allocation():
    with_values, without = (json.loads(values("allocations", values=how).stdout) for how in ("small", "off"))
    assert len(without) > 200 and with_values == without


def test_stand_ins_are_harmless_and_each_limit_is_told_once_as_it_is_met():
    lines = said(values("stand_ins", "steered", "libraries"))
    expected = ["tests", "a condition.*VALUES=all", "selects", "the size of a tensor.*VALUES=all", "indexes"]
    expected += ["aten::gather.*out of bounds", "aten::linalg_qr needs cuSOLVER"]
    assert all(
        re.search(pattern, line) for pattern, line in zip(expected, lines[: len(expected)], strict=True)
    ), lines
    assert f"{LIMIT}aten::_fft_r2c needs cuFFT" in "\n".join(lines)
    assert f"{LIMIT}libcusparse.so.12 needs a private interface" in "\n".join(lines)


def test_large_results_are_computed_on_request():
    assert said(values("large_results", values="all")) == []


def test_without_a_compiler_the_program_runs_and_is_told(tmp_path):
    env = {"XDG_CACHE_HOME": str(tmp_path), "CXX": "no-such-compiler"}
    program = "import torch; print(torch.ones(4, device='cuda').sum().shape); torch.cuda.set_device(1)"
    done = vramtrace("sim", "--", PYTHON, "-c", program, env=env, status=1)
    compiler, device = [line for line in done.stderr.splitlines() if line.startswith(LIMIT)]
    assert done.stdout == "torch.Size([])\n" and "`no-such-compiler` cannot be run" in compiler
    assert "no device 1; VRAMTRACE_SIM_DEVICES" in device


@pytest.mark.parametrize(
    ("name", "line", "holder"),
    [("generate", "large.generate", "results"), ("fine_tune", "weight.detach", "snapshots")],
)
def test_a_frameworks_leak_is_found(tmp_path, name, line, holder):
    script = SOURCES / "frameworks.py"
    run = traced(tmp_path, PYTHON, script, name)
    # TRL computes its loss with Triton.
    assert (f"{LIMIT}the program's own kernels" in run.stderr) == (name == "fine_tune")
    (leak,) = run.findings(*ALARMS)
    assert holder in leak["holder"] and {site["line"] for site in leak["sites"]} == {line_of(script, line)}


def test_ranks_exchange_real_values_and_a_mismatch_is_an_error(tmp_path):
    assert sorted(traced(tmp_path, *TORCHRUN, SOURCES / "ranks.py").stdout.splitlines()) == [
        "rank 0: rank 1 sent 8 bytes, where this rank expects 4",
        "rank 1: rank 0 sent 4 bytes, where this rank expects 8",
    ]


@pytest.mark.parametrize(
    ("typed", "name", "attributes", "total", "context"),
    [
        ("t4", "Tesla T4", [7, 5, 40, 1024], 14910, 134),
        ("L4", "NVIDIA L4", [8, 9, 58, 1536], 22518, 204),
        ("a10", "NVIDIA A10", [8, 6, 72, 1536], 22598, 246),
        ("RTX 4090", "NVIDIA GeForce RTX 4090", [8, 9, 128, 1536], 24208, 414),
        ("NVIDIA A100-SXM4-40GB", "NVIDIA A100-SXM4-40GB", [8, 0, 108, 2048], 40339, 462),
        ("a100-80gb", "NVIDIA A100-SXM4-80GB", [8, 0, 108, 2048], 81157, 462),
        ("h100", "NVIDIA H100 80GB HBM3", [9, 0, 132, 2048], 81007, 558),
    ],
)
def test_nvml_and_cuda_describe_the_named_gpu(typed, name, attributes, total, context):
    env = {"VRAMTRACE_SIM_DEVICES": "4", "CUDA_VISIBLE_DEVICES": "2,0,9,1"}
    done = vramtrace("sim", "--gpu", typed, "--", PYTHON, SOURCES / "management.py", env=env)
    assert json.loads(done.stdout) == {
        **{"too early": 1, "past the end": 2, "no room": 7, "installed": 4, "visible": 2, "index": 2},
        **{"name": f"{name} (simulated)", "attributes": attributes, "total": total, "used": context + 64},
    }


ALLOCATES = """
import ctypes, sys
cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0), cuda.cuCtxSetCurrent(context)
for gib in sys.argv[1:]:
    cuda.cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(int(gib) << 30))
"""


@pytest.mark.parametrize(
    ("flags", "env", "words", "spare"),
    [
        (["--sim", "L4"], {}, r"FITS +NVIDIA L4 \(simulated\), with 5.79 GiB to spare", 22518 - 204),
        (
            ["--sim=t4"],
            {"VRAMTRACE_SIM": "L4"},
            r"DOES NOT FIT Tesla T4 \(simulated\), by at least 1.57 GiB",
            14910 - 135,
        ),
        (
            [],
            {"VRAMTRACE_SIM": "T4", "VRAMTRACE_SIM_MEMORY": "1TiB"},
            r"resized\).* needs 16.1 GiB",
            (1 << 20) - 135,
        ),
    ],
)
def test_the_report_says_whether_the_job_fits(tmp_path, flags, env, words, spare):
    done = vramtrace("run", *flags, "-o", tmp_path, "--", PYTHON, "-c", ALLOCATES, 10, 6, env=env)
    assert re.search(words, done.stderr) and "cuDNN's workspaces" in done.stderr
    report = json.loads(vramtrace("report", tmp_path, "--format", "json").stdout)
    fit = report["processes"][0]["devices"][0]["fit"]
    assert fit["spare_bytes"] == pytest.approx((spare - 16384) * MiB, abs=MiB) and fit["fits"] == (
        spare > 16384
    )


def test_sim_still_takes_a_program_without_dashes_and_judges_no_unnamed_gpu(tmp_path):
    program = ALLOCATES.replace("sys.argv[1:]", "[1]") + "print(*sys.argv[1:])"
    done = vramtrace("run", "-o", tmp_path, "--sim", PYTHON, "-c", program, "--sim", "T4")
    assert done.stdout == "--sim T4\n" and "cuda:0" in done.stderr and "FITS" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "env"),
    [
        (["run", "--sim", "T5"], {}),
        (["run"], {"VRAMTRACE_SIM": "T5"}),
        (["sim"], {"VRAMTRACE_SIM_GPU": "T5"}),
    ],
)
def test_an_unknown_gpu_gets_one_line_with_the_known_ones(arguments, env):
    (line,) = vramtrace(*arguments, "--", "echo", env=env, status=2).stderr.splitlines()
    assert "T5" in line and "T4, L4, A10, RTX4090" in line


def test_hiding_every_device_is_told():
    done = vramtrace("sim", "--", PYTHON, "-c", ALLOCATES, env={"CUDA_VISIBLE_DEVICES": ""})
    assert done.stderr.startswith(f"{LIMIT}CUDA_VISIBLE_DEVICES hides every")
