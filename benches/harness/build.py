"""Fetches the peers and compiles the C++ workers, each only when it is out of date."""

import os
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

BENCHES = Path(__file__).resolve().parents[1]
SOURCES = BENCHES / "workers"
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", BENCHES.parent / "target"))
RELEASE = TARGET / "release"
BUILT = TARGET / "bench"
PEERS = BUILT / "peers"
PACKAGES = Path(sysconfig.get_path("purelib"))


def is_stale(target: Path, *sources: Path) -> bool:
    return not target.exists() or any(source.stat().st_mtime > target.stat().st_mtime for source in sources)


def fetch_peers() -> None:
    requirements, stamp = BENCHES / "requirements.txt", PEERS / "installed"
    if is_stale(stamp, requirements):
        options = ["--quiet", "--no-deps", "--upgrade", "--target", str(PEERS), "-r", str(requirements)]
        subprocess.run([sys.executable, "-m", "pip", "install", *options], check=True)
        stamp.touch()


def linking(*libraries: Path) -> list[str]:
    return [*map(str, libraries), *(f"-Wl,-rpath,{library.parent}" for library in libraries)]


def compile_workers() -> None:
    cuda, torch, rmm = PACKAGES / "nvidia/cu13", PACKAGES / "torch", PEERS / "librmm"
    runtime = linking(cuda / "lib/libcudart.so.13")
    cccl = [f"-I{rmm}/include/rapids", *runtime]
    c10 = [f"-I{torch}/include", *linking(torch / "lib/libc10.so", torch / "lib/libc10_cuda.so"), *runtime]
    flags = {
        "driver": [],
        "many_stacks": ["-g"],
        "counter.so": ["-shared", "-fPIC"],
        "cub": cccl,
        "rmm": [
            "-DLIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE",
            f"-I{rmm}/include",
            f"-I{PEERS}/rapids_logger/include",
            *linking(rmm / "lib64/librmm.so", PEERS / "rapids_logger/lib64/librapids_logger.so"),
            *cccl,
        ],
        "torch": c10,
        "torch.so": ["-shared", "-fPIC", *c10],
    }

    def compile_one(name: str) -> None:
        source, target = SOURCES / f"{Path(name).stem}.cpp", BUILT / name
        if is_stale(target, source, *SOURCES.glob("*.hpp")):
            common = ["-std=c++20", "-O2", "-DNDEBUG", "-pthread", "-Wl,--no-as-needed", f"-I{cuda}/include"]
            subprocess.run(["c++", *common, source, *flags[name], "-ldl", "-o", target], check=True)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(compile_one, flags))


def candle() -> Path:
    """Builds the candle worker as `tests/e2e/test_candle.py` builds its program, but optimised."""
    crate, target = BENCHES.parent / "tests/candle", BUILT / "candle"
    simulated = subprocess.check_output([RELEASE / "vramtrace", "sim", "--", "printenv", "LD_LIBRARY_PATH"])
    (BUILT / "libnvrtc.a").write_text("!<arch>\n")
    variables = {
        "PATH": f"{crate / 'toolkit/bin'}:{os.environ['PATH']}",
        "CUDA_COMPUTE_CAP": "80",
        "LIBRARY_PATH": f"{simulated.decode().strip()}:{BUILT}",
    }
    cargo = ["cargo", "build", "--release", "--example", "steps", "--target-dir", str(target)]
    subprocess.run(cargo, cwd=crate, env={**os.environ, **variables}, check=True)
    return target / "release/examples/steps"


def build() -> None:
    BUILT.mkdir(parents=True, exist_ok=True)
    fetch_peers()
    compile_workers()
