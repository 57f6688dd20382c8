"""The bundle for real hardware is complete, and its checks pass on the simulated GPU."""

import os
import re
import subprocess
import tarfile

import pytest
from support import PYTHON, ROOT, TIMEOUT, command, environment

pytestmark = pytest.mark.xdist_group("gpu-check")


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a bundle")
    subprocess.run([ROOT / "scripts/gpu-bundle", folder / "bundle.tar.gz", command().parent], check=True)
    with tarfile.open(folder / "bundle.tar.gz") as archive:
        assert {name.split("/")[0] for name in archive.getnames()} == {"vramtrace-gpu-check"}
    subprocess.run(["tar", "-xzf", "bundle.tar.gz"], cwd=folder, check=True)
    return folder / "vramtrace-gpu-check"


def gpu_check(bundle, folder, *arguments, env=None):
    """Gives the exit status, each check's verdict, and all that was printed. Cargo is out of reach."""
    times = ["--seconds", str(5 * TIMEOUT), "--limit", str(TIMEOUT // 6)]
    done = subprocess.run(
        [bundle / "scripts/gpu-check", "--sim", "--quick", *times, *arguments],
        env=environment({"PYTHON": PYTHON, "PATH": os.defpath, **(env or {})}),
        cwd=folder,
        capture_output=True,
        text=True,
    )
    verdicts = {name: word for word, name in re.findall(r"^(\w+) (\w+) \(\d+ s\)", done.stdout, re.M)}
    return done.returncode, verdicts, done.stdout + done.stderr


def test_the_checks_pass_from_the_bundle_with_one_gpu(bundle, tmp_path):
    # `threads` and `expandable` are left out for their time. Other tests run their programs.
    expected = {
        **dict.fromkeys(
            "example training lag graphs runtime guard probes peaks benchmarks cases".split(), "pass"
        ),
        **dict.fromkeys(["contract", "library"], "partial"),
        **dict.fromkeys(["compiled", "jax", "cupy"], "unable"),
    }
    status, verdicts, printed = gpu_check(bundle, tmp_path, *expected, env={"VRAMTRACE_SIM_DEVICES": "1"})
    assert (status, verdicts) == (3, expected), printed
    results = (tmp_path / "gpu-check-out/results.txt").read_text()
    assert results in printed and "SIMULATED" in results.splitlines()[0]
    assert "    pass sixteen_threads_on_eight_streams, under the shim\n" in results
    assert set(re.findall(r"^    unable (?!setting up).*\n +(.*)", results, re.M)) == {"needs two devices"}


def test_a_hung_case_costs_only_its_own_time_and_keeps_its_output(bundle, tmp_path):
    real, hanging = bundle / "target/release/vramtrace", tmp_path / "vramtrace"
    (tmp_path / "examples").symlink_to(real.parent / "examples")
    hanging.write_text(
        f'#!/bin/sh\n[ "$1 $2" != "run -o" ] || {{ echo so far; sleep 9999; }}\nexec "{real}" "$@"\n'
    )
    hanging.chmod(0o755)
    status, verdicts, printed = gpu_check(
        bundle, tmp_path, "example", "cupy", "--vramtrace", hanging, "--limit", "6"
    )
    assert (status, verdicts) == (1, {"example": "FAIL", "cupy": "unable"}), printed
    assert "    FAIL under the shim\n        still running after 6 s\n" in printed
    log = (tmp_path / "gpu-check-out/log.txt").read_text()
    assert "so far\nstopped\n" in log and "examples/train --leak\n" in log


def test_a_faulty_driver_fails_a_check(bundle, tmp_path):
    status, verdicts, printed = gpu_check(
        bundle, tmp_path, "example", env={"VRAMTRACE_SIM_FAIL": "cuLaunchKernel:9"}
    )
    assert (status, verdicts) == (1, {"example": "FAIL"}), printed


def test_running_out_of_time_is_not_a_pass(bundle, tmp_path):
    status, verdicts, printed = gpu_check(bundle, tmp_path, "example", "--seconds", "0")
    assert (status, verdicts) == (3, {"example": "unable"}), printed


def test_no_device_gets_one_line(bundle, tmp_path):
    status, _, printed = gpu_check(bundle, tmp_path, env={"VRAMTRACE_SIM_DEVICES": "0"})
    assert status == 2 and printed.startswith("gpu-check: cuInit gave error 100") and printed.count("\n") == 1
