"""The machine under test: its driver and compilers, and how to run a program there against the clock."""

import contextlib
import ctypes
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]


class Failed(Exception):
    """The product did something wrong."""


class Unable(Exception):
    """The check could not be made here, which says nothing of the product."""


def require(condition, otherwise):
    if not condition:
        raise Failed(otherwise)


def package_folder(name):
    spec = find_spec(name)
    if spec is None:
        raise Unable(f"{sys.executable} has no {name}")
    return Path(next(iter(spec.submodule_search_locations)))


class Machine:
    def __init__(self, vramtrace, out, seconds, quick):
        self.vramtrace, self.out, self.quick = vramtrace, out, quick
        self.deadline = time.monotonic() + seconds
        try:
            driver = ctypes.CDLL("libcuda.so.1")
        except OSError:
            raise Unable("there is no libcuda.so.1 here; --sim uses the simulated GPU") from None
        if status := driver.cuInit(0):
            raise Unable(f"cuInit gave error {status}; --sim uses the simulated GPU")
        name, version, count = ctypes.create_string_buffer(256), ctypes.c_int(), ctypes.c_int()
        driver.cuDeviceGetName(name, len(name), 0)
        driver.cuDriverGetVersion(ctypes.byref(version))
        driver.cuDeviceGetCount(ctypes.byref(count))
        major, minor = divmod(version.value // 10, 100)
        self.description = f"{count.value} x {name.value.decode()}, driver for CUDA {major}.{minor}"
        self.simulated = hasattr(driver, "vramtraceSimVersion")
        folders = os.environ.get("LD_LIBRARY_PATH", "").split(":")
        self.link_folders = [f"-L{folder}" for folder in folders if folder]
        self.nvcc = shutil.which("nvcc") or shutil.which("nvcc", path="/usr/local/cuda/bin")

    def run(self, *command, env=None, may_fail=False):
        """Gives the program's standard output, and keeps both its streams in the log."""
        left = self.deadline - time.monotonic()
        if left <= 0:
            raise Unable("out of time")
        process = subprocess.Popen(
            list(map(str, command)),
            env={**os.environ, "NO_COLOR": "1", **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            start_new_session=True,
        )
        try:
            stdout, stderr = process.communicate(timeout=left)
        except subprocess.TimeoutExpired:
            raise Unable(f"out of time in {Path(command[-1]).name}") from None
        finally:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        with (self.out / "log.txt").open("a") as log:
            log.write(f"$ {' '.join(process.args)}\n{stdout}{stderr}exit {process.returncode}\n\n")
        last = (stderr.strip() or stdout.strip()).rsplit("\n", 1)[-1]
        require(may_fail or process.returncode == 0, f"exit {process.returncode}: {last}")
        return stdout

    def traced(self, *command, flags=(), **options):
        """Gives the program's standard output under the shim, and the folder of its captures."""
        folder = tempfile.mkdtemp(prefix="capture-", dir=self.out)
        return self.run(self.vramtrace, "run", *flags, "-o", folder, "--", *command, **options), folder

    def processes(self, folder):
        report = json.loads(self.run(self.vramtrace, "report", folder, "--format", "json"))
        require(report["simulated"] == self.simulated, f"the report says simulated={report['simulated']}")
        return report["processes"]

    def cuda_headers(self):
        folders = [Path(self.nvcc).resolve().parents[1] / "include"] if self.nvcc else []
        folders += [
            folder for path in sys.path for folder in sorted(Path(path).glob("nvidia/*/include"))[::-1]
        ]
        complete = [folder for folder in folders if (folder / "crt/host_config.h").exists()]
        return [f"-isystem{folder}" for folder in complete[:1]]

    def compile(self, compiler, name, *arguments):
        if not shutil.which(compiler):
            raise Unable(f"there is no {compiler} on the PATH")
        try:
            self.run(compiler, "-g", "-O2", "-o", self.out / name, *arguments)
        except Failed as error:
            raise Unable(f"{name} does not compile here, see log.txt ({error})") from None
        return self.out / name

    def driver_program(self, name, *sources):
        compiler = "cc" if sources[0].suffix == ".c" else "c++"
        libraries = [*self.link_folders, "-l:libcuda.so.1", "-ldl"]
        return self.compile(compiler, name, "-pthread", *self.cuda_headers(), *sources, *libraries)

    def runtime_program(self, source):
        """With cudart_static. That needs NVIDIA's own driver, so the simulator gets its own runtime."""
        if self.simulated:
            libraries = [*self.link_folders, "-lcudart", "-ldl"]
            return self.compile("c++", source.stem, *self.cuda_headers(), "-xc++", source, *libraries)
        return self.compile(
            self.nvcc or "nvcc", source.stem, "-cudart=static", "-arch=native", source, "-ldl"
        )
