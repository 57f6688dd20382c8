"""Checks vramtrace on this machine's GPU, and writes what it saw to results.txt."""

import argparse
import os
import signal
import sys
import time
from pathlib import Path

import checks
from machine import ROOT, SLOW, Machine
from outcomes import Failed, Unable

SIMULATED_MACHINE = {"VRAMTRACE_SIM_DEVICES": "2", "VRAMTRACE_SIM_DRIVER": "13.3"}
EXIT_STATUSES = {"FAIL": 1, "partial": 3, "unable": 3, "pass": 0}


def parse_arguments():
    parser = argparse.ArgumentParser("scripts/gpu-check", description=__doc__)
    parser.add_argument("check", nargs="*", help=f"any of {', '.join(checks.ALL)} (default: all)")
    parser.add_argument("--sim", action="store_true", help="use the simulated GPU")
    parser.add_argument("--quick", action="store_true", help="fewer cases, and too few rounds for timing")
    parser.add_argument("--seconds", type=float, default=540, help="the time allowed (default: %(default)s)")
    parser.add_argument(
        "--limit",
        type=float,
        default=20,
        help=f"seconds for a native program; Python gets {SLOW} times that (default: %(default)s)",
    )
    parser.add_argument("-o", "--output", type=Path, default=Path("gpu-check-out"), metavar="DIR")
    parser.add_argument("--vramtrace", type=Path, default=ROOT / "target/release/vramtrace", metavar="FILE")
    options = parser.parse_args()
    if unknown := [name for name in options.check if name not in checks.ALL]:
        parser.error(f"there is no check named {unknown[0]}")
    if not options.vramtrace.is_file():
        parser.error(f"{options.vramtrace} is missing; scripts/gpu-bundle builds it")
    return options


def main():
    options = parse_arguments()
    vramtrace = options.vramtrace.resolve()
    if options.sim and "GPU_CHECK_ON_SIMULATOR" not in os.environ:
        env = {**SIMULATED_MACHINE, **os.environ, "GPU_CHECK_ON_SIMULATOR": "1"}
        os.execve(vramtrace, [vramtrace, "sim", "--", sys.executable, "-B", *sys.argv], env)
    deadline = time.monotonic() + options.seconds
    try:
        machine = Machine(vramtrace, options.output.resolve(), options.limit, options.quick)
        results = (machine.out / "results.txt").open("w")
    except (Failed, Unable, OSError) as error:
        print(f"gpu-check: {error}", file=sys.stderr)
        return 2

    def say(line):
        for stream in (sys.stdout, results):
            print(line, file=stream, flush=True)

    say(machine.description)
    # Our programs are in sessions of their own, so whoever stops us cannot reach them.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        verdicts = {
            name: checks.perform(name, machine, deadline, say) for name in options.check or checks.ALL
        }
    except KeyboardInterrupt:
        say("\nstopped")
        return EXIT_STATUSES["unable"]
    say("")
    for word in EXIT_STATUSES:
        if names := [name for name, verdict in verdicts.items() if verdict == word]:
            say(f"{word}: {' '.join(names)}")
    say(f"see {machine.out}")
    return next(status for word, status in EXIT_STATUSES.items() if word in verdicts.values())


sys.exit(main())
