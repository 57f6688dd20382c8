"""Runs the criterion benchmark, and reads its estimates."""

import json
import subprocess
import sys

from . import workers as w
from .build import BENCHES, BUILT
from .results import Section


def criterion() -> Section:
    cargo = ["cargo", "build", "--release", "--package", "vramtrace-bench", "--bench", "cached_pair"]
    built = subprocess.run([*cargo, "--message-format=json"], cwd=BENCHES, check=True, stdout=subprocess.PIPE)
    messages = map(json.loads, built.stdout.splitlines())
    program = next(m["executable"] for m in messages if m.get("target", {}).get("kind") == ["bench"])
    with w.scratch() as output:
        variables = {"CRITERION_HOME": str(output), "TORCH_WORKER": str(BUILT / "torch.so")}
        benchmark = w.Contender("criterion", w.BARE, [program, "--bench"], variables)
        subprocess.run(
            benchmark.arguments(), env=benchmark.environment(output), check=True, stdout=sys.stderr
        )
        times = {
            path.parents[1].name: json.loads(path.read_text())["median"]["point_estimate"]
            for path in sorted(output.glob("cached_pair/*/new/estimates.json"))
        }
    section = Section("Criterion: a cached pair beneath 30 frames", ["", "A pair", "Of PyTorch's time"])
    section.rows = [
        [name, f"{time:.0f} ns", f"{time / times['pytorch']:.2f}"] for name, time in times.items()
    ]
    return section
