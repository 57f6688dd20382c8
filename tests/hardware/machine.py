"""The machine under test: its driver and compilers, and how to run a program there."""

import json
import os
import shutil
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

from outcomes import Failed, Unable, require
from processes import Processes

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
ALARMS = {"leak", "garbage", "unfreed"}
# How many times as long as a native program a Python one, or a compiler, may take.
SLOW = 6


def package_folder(name):
    spec = find_spec(name)
    if spec is None:
        raise Unable(f"{sys.executable} has no {name}")
    return Path(next(iter(spec.submodule_search_locations)))


def in_wheels(pattern):
    """Files of NVIDIA's Python packages, the newest CUDA's first."""
    found = [file for path in sys.path for file in Path(path).glob(f"nvidia/*/{pattern}")]
    return sorted(found, key=lambda file: "cu13" not in file.parts)


class Machine:
    def __init__(self, vramtrace, out, limit, quick):
        self.vramtrace, self.out, self.limit, self.quick = vramtrace, out, limit, quick
        self.examples = vramtrace.parent / "examples"
        self.processes = Processes(out)
        # In a process of its own, since even `cuInit` can hang.
        described = self.attempt(sys.executable, HERE / "describe.py")
        if described.status:
            raise Unable(f"{described.last_line}; --sim uses the simulated GPU")
        self.driver = SimpleNamespace(**json.loads(described.stdout))
        self.simulated = self.driver.simulated
        self.toolkits = [
            Path(os.environ.get(name) or "/usr/local/cuda") for name in ("CUDA_HOME", "CUDA_PATH")
        ]
        folders = [folder / "bin" for folder in self.toolkits] + in_wheels("bin")
        self.nvcc = shutil.which("nvcc") or shutil.which("nvcc", path=os.pathsep.join(map(str, folders)))
        if self.nvcc:
            self.toolkits.insert(0, Path(self.nvcc).resolve().parents[1])

    @property
    def description(self):
        driver, kind = self.driver, "SIMULATED: this settles nothing" if self.simulated else "real"
        version = f"{driver.version // 1000}.{driver.version % 1000 // 10}"
        return f"{driver.devices} x {driver.name}, driver for CUDA {version} at {driver.path} ({kind})"

    def attempt(self, *command, slow=False, **options):
        is_slow = slow or sys.executable in command
        return self.processes.run(command, self.limit * (SLOW if is_slow else 1), **options)

    def run(self, *command, **options):
        """Gives the standard output of a program that must succeed."""
        finished = self.attempt(*command, **options)
        require(finished.status == 0, f"exit {finished.status}: {finished.last_line}")
        return finished.stdout

    def control(self, *command, **options):
        """For a run that has nothing of vramtrace in it, so that its failure is the machine's."""
        try:
            return self.run(*command, **options)
        except Failed as error:
            raise Unable(f"it fails without vramtrace, see log.txt ({error})") from None

    def new_folder(self, name):
        return tempfile.mkdtemp(prefix=f"{name}-", dir=self.out)

    def under_shim(self, *flags):
        """The words to put before a program, and the folder that will have its captures."""
        folder = self.new_folder("capture")
        return [self.vramtrace, "run", *flags, "-o", folder, "--"], folder

    def traced(self, *command, flags=(), **options):
        """Gives the program's standard output under the shim, and the folder of its captures."""
        launcher, folder = self.under_shim(*flags)
        return self.run(*launcher, *command, **options), folder

    def reports(self, folder):
        command = [self.vramtrace, "report", folder, "--format", "json"]
        report = json.loads(self.run(*command, slow=True, log_stdout=False))
        require(report["simulated"] == self.simulated, f"the report says simulated={report['simulated']}")
        return report["processes"]

    def peak(self, folder):
        return max(
            (d["peak_live_bytes"] for process in self.reports(folder) for d in process["devices"]), default=0
        )

    def alarms(self, folder):
        processes = self.reports(folder)
        require(any(d["peak_live_bytes"] for p in processes for d in p["devices"]), "nothing was recorded")
        return [found for process in processes for found in process["findings"] if found["verdict"] in ALARMS]

    def headers(self, needed):
        """The flag for the first folder that has the header. With none, the compiler may know of one."""
        folders = [folder / "include" for folder in self.toolkits] + in_wheels("include")
        return [f"-isystem{folder}" for folder in folders if (folder / needed).exists()][:1]

    def compile(self, compiler, name, *arguments):
        if not shutil.which(compiler):
            raise Unable(f"there is no {compiler} on the PATH")
        self.control(compiler, "-g", "-O2", "-o", self.out / name, *arguments, slow=True)
        return self.out / name

    def driver_program(self, name, *sources):
        """Linked by the driver's path, since containers mount it where the linker does not look."""
        compiler = "cc" if sources[0].suffix == ".c" else "c++"
        return self.compile(
            compiler, name, "-pthread", *self.headers("cuda.h"), *sources, self.driver.path, "-ldl"
        )

    def runtime_program(self, source):
        """With cudart_static. That needs NVIDIA's own driver, so the simulator gets its own runtime."""
        if self.simulated:
            libraries = [f"-L{Path(self.driver.path).parent}", "-lcudart", "-ldl"]
            return self.compile(
                "c++", source.stem, *self.headers("crt/host_config.h"), "-xc++", source, *libraries
            )
        flags = ["-cudart=static", f"-arch=sm_{self.driver.capability.replace('.', '')}"]
        # nvcc looks only in lib64, which a toolkit from pip or conda lacks.
        return self.compile(
            self.nvcc or "nvcc", source.stem, *flags, source, f"-L{self.toolkits[0]}/lib", "-ldl"
        )

    def with_cublas(self):
        """Variables under which cudarc finds cuBLAS, whichever CUDA it is from."""
        if self.simulated:
            return {}
        installed = [file for folder in self.toolkits for file in sorted(folder.glob("lib*/libcublas.so.*"))]
        library = next(iter(in_wheels("lib/libcublas.so.*") + installed), None)
        if library is None:
            raise Unable("there is no cuBLAS here")
        folder = Path(self.new_folder("cublas"))
        (folder / "libcublas.so").symlink_to(library)
        folders = [folder, library.parent, os.environ.get("LD_LIBRARY_PATH")]
        return {"LD_LIBRARY_PATH": ":".join(str(each) for each in folders if each)}
