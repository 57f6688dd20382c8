"""The example network, in each of the three ways in."""

import re
import subprocess

import pytest
from support import ALARMS, PROGRAMS, ROOT, Run, environment, example, line_of, traced, vramtrace

WAYS = ["train", "train_cudarc", "train_installed"]
ACTIVATION_BYTES = 96 * 32 * 4


def train(name, folder, *arguments, env=None):
    if name == "train_cudarc":
        return traced(folder, example(name), *arguments, env=env)
    done = vramtrace(
        "sim", "--", example(name), *arguments, env={"VRAMTRACE_OUTPUT": str(folder), **(env or {})}
    )
    return Run(done.stdout, done.stderr, folder)


def losses(output):
    return [float(loss) for loss in re.findall(r"^step +\d+ +loss (\S+)$", output, re.M)]


def assert_traced(run, name):
    line = line_of(ROOT / f"examples/{name}.rs", "history.push(")
    (leak,) = run.findings(*ALARMS)
    (site,) = leak["sites"]
    assert (leak["verdict"], leak["bytes_per_step"]) == ("leak", ACTIVATION_BYTES)
    assert site["file"].endswith(f"examples/{name}.rs") and site["line"] == line
    unnamed = f"main(): <the variable used at {name}.rs:{line}>"
    assert leak["holder"] == ("training/metrics history" if name == "train" else unnamed)
    assert f"{name}.rs:{line}" in run.stdout + run.stderr and "simulated" in run.stdout + run.stderr


@pytest.mark.parametrize("name", WAYS)
def test_the_leak_is_traced_to_its_line(tmp_path, name):
    assert_traced(train(name, tmp_path, "--leak"), name)


@pytest.mark.parametrize("name", ["train", "train_installed"])
def test_a_linked_program_under_the_shim_gives_one_report(tmp_path, name):
    run = traced(tmp_path, example(name), "--leak")
    assert len(run.report["processes"]) == 1
    assert_traced(run, name)


@pytest.mark.parametrize("name", WAYS)
def test_without_the_flag_it_learns_as_on_the_bare_driver_and_is_clean(tmp_path, name):
    run = train(name, tmp_path)
    assert run.report["processes"][0]["judged"] and run.findings(*ALARMS) == []
    seen = losses(run.stdout)
    assert seen[0] > 1 and seen[-1] < 0.15
    assert seen == losses(vramtrace("sim", "--", example("train_cudarc")).stdout)


@pytest.fixture(scope="module")
def counting(tmp_path_factory):
    library = tmp_path_factory.mktemp("counter") / "counter.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, PROGRAMS / "driver_allocations.c"], check=True)
    return {"LD_PRELOAD": str(library)}


def calls(stderr):
    return int(re.search(r"calls for memory: (\d+)", stderr)[1])


@pytest.mark.parametrize("name", WAYS)
def test_no_step_after_the_first_asks_the_driver_for_memory(tmp_path, counting, name):
    first, all_of_them = (calls(train(name, tmp_path, "--steps", n, env=counting).stderr) for n in (1, 100))
    assert all_of_them == first


def test_on_the_bare_driver_every_step_does(counting):
    assert calls(vramtrace("sim", "--", example("train_cudarc"), "--steps", 10, env=counting).stderr) > 100


def test_a_stripped_binary_gets_a_hint(tmp_path):
    for flag, function in [("--strip-debug", "train_cudarc::main"), ("--strip-all", "0x")]:
        program = tmp_path / flag.strip("-")
        subprocess.run(["strip", flag, "-o", program, example("train_cudarc")], check=True)
        run = traced(tmp_path / f"out{flag}", program, "--leak")
        (leak,) = run.findings(*ALARMS)
        assert (leak["bytes_per_step"], leak["sites"][0]["line"]) == (ACTIVATION_BYTES, None)
        assert function in leak["sites"][0]["function"]
        assert "line-tables-only" in run.stderr


def test_with_no_driver_there_is_one_clear_line(tmp_path):
    # An empty file hides the driver on a machine that has one.
    (tmp_path / "libcuda.so.1").touch()
    env = environment({"LD_LIBRARY_PATH": str(tmp_path)})
    done = subprocess.run([example("train")], env=env, capture_output=True, text=True)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1 and "no NVIDIA driver" in line and "vramtrace sim" in line
