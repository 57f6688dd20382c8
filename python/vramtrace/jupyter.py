"""Installs a Jupyter kernel that runs this Python under vramtrace: `python -m vramtrace.jupyter`."""

import argparse
import json
import os
import re
import shutil
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path


def _kernels_folder(prefix: Path | None) -> Path:
    if prefix:
        return prefix / "share/jupyter/kernels"
    shared = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share")
    return Path(os.environ.get("JUPYTER_DATA_DIR") or shared / "jupyter") / "kernels"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m vramtrace.jupyter", description=__doc__)
    parser.add_argument("--name", default="vramtrace", help="the kernel's name (default: vramtrace)")
    parser.add_argument("--prefix", type=Path, help="install under this prefix, not for the current user")
    parser.add_argument("options", nargs="*", metavar="-- OPTION", help="options for `vramtrace run`")
    arguments = parser.parse_args()

    beside = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    command = shutil.which("vramtrace", path=beside)
    if command is None:
        sys.exit("vramtrace: the vramtrace command is neither beside this Python nor on PATH")
    if find_spec("ipykernel") is None:
        sys.exit(f"vramtrace: {sys.executable} has no ipykernel; install it with pip")
    if not re.fullmatch(r"[a-z0-9][a-z0-9._-]*", arguments.name):
        sys.exit("vramtrace: a kernel's name has only lower-case letters, digits, '.', '_' and '-'")

    kernel = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    specification = {
        "argv": [os.path.abspath(command), "run", *arguments.options, "--", *kernel],
        "display_name": f"Python ({arguments.name})",
        "language": "python",
        # A signal to the process group would reach the kernel twice: once more through `vramtrace run`.
        "interrupt_mode": "message",
    }
    folder = _kernels_folder(arguments.prefix) / arguments.name
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "kernel.json").write_text(json.dumps(specification, indent=1) + "\n")
    except OSError as error:
        sys.exit(f"vramtrace: cannot write the kernel to {folder}: {error.strerror}")
    print(f'Installed the kernel "{specification["display_name"]}" in {folder}')


if __name__ == "__main__":
    main()
