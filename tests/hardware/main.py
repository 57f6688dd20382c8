"""Checks vramtrace on this machine's GPU, and writes what it saw to results.txt."""

import argparse
import os
import sys
import time
from pathlib import Path

import checks
from machine import ROOT, Failed, Machine, Unable

SIMULATED_MACHINE = {"VRAMTRACE_SIM_DEVICES": "2", "VRAMTRACE_SIM_DRIVER": "13.3"}
EXIT_STATUSES = {"pass": 0, "FAIL": 1, "unable": 3}


def parse_arguments():
    parser = argparse.ArgumentParser("scripts/gpu-check", description=__doc__)
    parser.add_argument("check", nargs="*", help=f"any of {', '.join(checks.ALL)} (default: all)")
    parser.add_argument("--sim", action="store_true", help="use the simulated GPU")
    parser.add_argument("--quick", action="store_true", help="one leak case, and too few rounds for timing")
    parser.add_argument("--seconds", type=float, default=460, help="the time allowed (default: %(default)s)")
    parser.add_argument("-o", "--output", type=Path, default=Path("gpu-check-out"), metavar="DIR")
    parser.add_argument("--vramtrace", type=Path, default=ROOT / "target/release/vramtrace", metavar="FILE")
    options = parser.parse_args()
    if unknown := [name for name in options.check if name not in checks.ALL]:
        parser.error(f"there is no check named {unknown[0]}")
    if not options.vramtrace.is_file():
        parser.error(f"{options.vramtrace} is missing; scripts/gpu-bundle builds it")
    return options


def perform(name, machine, say):
    began, lines, verdict = time.monotonic(), [], "pass"
    try:
        for line in checks.ALL[name](machine):
            lines.append(line)
    except Unable as error:
        verdict = "unable"
        lines.append(str(error))
    # One check's surprise must not cost the others their time on the GPU.
    except Exception as error:
        verdict = "FAIL"
        lines.append(str(error) if isinstance(error, Failed) else repr(error))
    say(f"\n{verdict} {name} ({time.monotonic() - began:.0f} s): {checks.ALL[name].__doc__}")
    for line in lines:
        say(f"    {line}")
    return verdict


def main():
    options = parse_arguments()
    vramtrace = options.vramtrace.resolve()
    if options.sim and "GPU_CHECK_ON_SIMULATOR" not in os.environ:
        env = {**SIMULATED_MACHINE, **os.environ, "GPU_CHECK_ON_SIMULATOR": "1"}
        os.execve(vramtrace, [vramtrace, "sim", "--", sys.executable, "-B", *sys.argv], env)
    try:
        machine = Machine(vramtrace, options.output.resolve(), options.seconds, options.quick)
        machine.out.mkdir(parents=True, exist_ok=True)
        (machine.out / "log.txt").write_text("")
        results = (machine.out / "results.txt").open("w")
    except (Unable, OSError) as error:
        print(f"gpu-check: {error}", file=sys.stderr)
        return 2

    def say(line):
        for stream in (sys.stdout, results):
            print(line, file=stream, flush=True)

    say(f"{machine.description} ({'SIMULATED: this settles nothing' if machine.simulated else 'real'})")
    verdicts = [perform(name, machine, say) for name in options.check or checks.ALL]
    say("\n" + ", ".join(f"{verdicts.count(word)} {word}" for word in EXIT_STATUSES) + f"; see {machine.out}")
    return next(EXIT_STATUSES[word] for word in ("FAIL", "unable", "pass") if word in verdicts)


sys.exit(main())
