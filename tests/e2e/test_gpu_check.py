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
    done = subprocess.run(
        [bundle / "scripts/gpu-check", "--sim", "--quick", "--seconds", str(5 * TIMEOUT), *arguments],
        env=environment({"PYTHON": PYTHON, "PATH": os.defpath, **(env or {})}),
        cwd=folder,
        capture_output=True,
        text=True,
    )
    verdicts = {name: word for word, name in re.findall(r"^(pass|FAIL|unable) (\w+) \(", done.stdout, re.M)}
    return done.returncode, verdicts, done.stdout + done.stderr


def test_the_checks_pass_from_the_bundle(bundle, tmp_path):
    status, verdicts, printed = gpu_check(bundle, tmp_path)
    passing = ["contract", "probes", "example", "runtime", "training", "benchmarks", "cases"]
    assert (status, verdicts) == (3, {**dict.fromkeys(passing, "pass"), "cupy": "unable"}), printed
    results = (tmp_path / "gpu-check-out/results.txt").read_text()
    assert results in printed and "SIMULATED" in results.splitlines()[0]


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
