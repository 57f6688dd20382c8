"""Runs many scripts, each in a forked child, so that PyTorch is imported once.

Reads a JSON list of argument lists from standard input; one may end with a dictionary of variables. For each
it prints a JSON line with the child's pid, exit status, and PyTorch's and vramtrace's live bytes each time
that the script printed, and at its end.
"""

import ast
import atexit
import builtins
import ctypes
import gc
import json
import os
import sys
import types
from pathlib import Path

import torch
import torch._dynamo  # noqa: F401 - every optimizer imports it

LIBC = ctypes.CDLL(None)


def import_for(script):
    imports = [
        node for node in ast.parse(script.read_text()).body if isinstance(node, ast.Import | ast.ImportFrom)
    ]
    exec(compile(ast.Module(imports, []), "<imports>", "exec"), {})


def fork_each(jobs):
    """Returns only in the children, so that no loop of ours is on their stacks."""
    for job in jobs:
        import_for(Path(job[0]))
        # Otherwise each child's first walk would copy every page of the heap, by touching reference counts.
        gc.freeze()
        reader, writer = os.pipe()
        if (pid := os.fork()) == 0:
            return job, writer
        os.close(writer)
        with open(reader) as pipe:
            steps = [json.loads(line) for line in pipe]
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        print(json.dumps({"pid": pid, "status": status, "steps": steps}), flush=True)
    os._exit(0)


def run(job, writer):
    if isinstance(job[-1], dict):
        os.environ.update(job.pop())
    live_bytes = getattr(LIBC, "vramtrace_live_bytes", None)
    if live_bytes:
        live_bytes.restype = ctypes.c_uint64

    def measure(*_words, **_options):
        ours = live_bytes(0) if live_bytes else None
        os.write(writer, json.dumps([torch.cuda.memory_allocated(), ours]).encode() + b"\n")

    main = types.ModuleType("__main__")
    main.__file__ = job[0]
    sys.argv, sys.modules["__main__"], builtins.print = job, main, measure
    exec(compile(Path(job[0]).read_text(), job[0], "exec"), vars(main))
    measure()
    # Taking PyTorch apart costs more than most scripts do.
    atexit._run_exitfuncs()
    LIBC.exit(0)


# When the collector runs depends on every object that anyone makes, so with it on no two runs need agree.
gc.collect()
gc.disable()
run(*fork_each(json.load(sys.stdin)))
