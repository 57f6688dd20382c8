"""Prints the simulated GPU's peaks beside published ones, as Markdown: `compare.py VRAMTRACE`.

Run it with the Python of scripts/python-env.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
MIB = 1 << 20


def simulate(command: str, settings: dict[str, str], arguments: list[str]) -> dict[str, int] | None:
    """None if the run is out of memory."""
    program = [command, "sim", "--", sys.executable, str(HERE / "workloads.py"), *arguments]
    done = subprocess.run(program, env=os.environ | settings, capture_output=True, text=True)
    if "torch.OutOfMemoryError" in done.stderr:
        return None
    if done.returncode != 0:
        sys.exit(f"{' '.join(arguments)} failed:\n{done.stderr}")
    peaks: dict[str, int] = json.loads(done.stdout)
    return peaks


def cells(real: int | None, simulated: int | None) -> str:
    words = ["out of memory" if peak is None else f"{peak / MIB:,.0f}" for peak in (real, simulated)]
    return " | ".join([*words, f"{simulated / real - 1:+.1%}" if real and simulated else ""])


def main(command: str) -> None:
    print("| Real GPU | Model, optimizer, batch, size | Peak | Real, MiB | Simulated, MiB | Error |")
    print("|---|---|---|--:|--:|--:|")
    for source in json.loads((HERE / "measured.json").read_text()):
        for run in source["runs"]:
            peaks = simulate(command, source["settings"], [source["source"], *run["workload"].split()])
            for peak in (name for name in ("allocated", "reserved") if name in run):
                figures = cells(run[peak], peaks[peak] if peaks else None)
                print(
                    f"| {source['gpu']} | {run['workload'].replace(' ', ', ')} | {peak} | {figures} |",
                    flush=True,
                )


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
