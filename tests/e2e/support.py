"""What the end-to-end tests share: the command under test, and ways to run programs under it."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = ROOT / "tests/programs"
PYTHON = sys.executable
ALARMS = {"leak", "garbage", "unfreed"}
TIMEOUT = 1500


def command():
    return Path(os.environ.get("VRAMTRACE_TEST_BIN", ROOT / "target/release/vramtrace"))


def example(name):
    return command().parent / "examples" / name


def environment(extra=None):
    return {**os.environ, "OMP_WAIT_POLICY": "PASSIVE", "NO_COLOR": "1", **(extra or {})}


def vramtrace(*arguments, env=None, status=0, **options):
    """Runs the command. It must exit with `status`, unless that is None."""
    done = subprocess.run(
        [command(), *map(str, arguments)],
        env=environment(env),
        capture_output=True,
        text=True,
        errors="replace",
        timeout=TIMEOUT,
        **options,
    )
    assert status is None or done.returncode == status, (
        f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    )
    return done


def report_of(capture, *flags):
    return json.loads(vramtrace("report", capture, "--format", "json", *flags).stdout)


@dataclass
class Run:
    stdout: str
    stderr: str
    folder: Path

    @property
    def report(self):
        return report_of(self.folder)

    def findings(self, *verdicts):
        found = [finding for process in self.report["processes"] for finding in process["findings"]]
        return [finding for finding in found if not verdicts or finding["verdict"] in verdicts]


def traced(folder, *program, flags=(), **options):
    """Runs a program on the simulated GPU under `vramtrace run`, with its captures in `folder`."""
    done = vramtrace("run", "--sim", *flags, "-o", folder, "--", *program, **options)
    return Run(done.stdout, done.stderr, Path(folder))


def cuda_include():
    """NVIDIA's public headers, which come with PyTorch's wheels."""
    return next(Path(sys.prefix).glob("lib/python*/site-packages/nvidia/cu13/include"))


def compile_c(output, *sources, flags=()):
    """Builds a C or C++ program. Its CUDA symbols are bound at run time, to whichever driver is preloaded."""
    compiler = "c++" if any(Path(source).suffix == ".cpp" for source in sources) else "cc"
    subprocess.run(
        [compiler, "-g", "-O1", "-Wall", "-pthread", "-isystem", cuda_include(), "-o", output, *sources]
        + ["-fPIE", "-pie", "-Wl,--unresolved-symbols=ignore-all,--export-dynamic"]
        + ["-ldl", *flags],
        check=True,
    )
    return Path(output)


def line_of(source, text):
    """The number of the one line of `source` that holds `text`."""
    (number,) = [n for n, line in enumerate(Path(source).read_text().splitlines(), 1) if text in line]
    return number
