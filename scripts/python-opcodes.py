"""Prints this interpreter's entry in opcodes.rs, for `scripts/python-layouts --opcodes`."""

import dis
import opcode
import sys

ENDS = {"RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE"}
# These stand in for another instruction, whose length and target are kept elsewhere.
HIDDEN = {"INSTRUMENTED_LINE", "INSTRUMENTED_INSTRUCTION", "ENTER_EXECUTOR"}


def base_of(name: str) -> str:
    return str(getattr(dis, "deoptmap", {}).get(name, name)).removeprefix("INSTRUMENTED_")


def flow_of(name: str) -> str:
    """The letters are explained in src/stack/python/flow.rs."""
    base = base_of(name)
    number = opcode.opmap.get(base)
    if name in HIDDEN or number is None:
        return "?"
    if base in ENDS:
        return "r"
    if base == "EXTENDED_ARG":
        return "x"
    if number in opcode.hasjabs:
        return "A" if base.startswith("JUMP_ABSOLUTE") else "a"
    if number not in opcode.hasjrel:
        return "."
    if base == "JUMP_BACKWARD_NO_INTERRUPT":
        return "N"
    letter = "b" if "BACKWARD" in base else "f"
    return letter.upper() if base in ("JUMP_FORWARD", "JUMP_BACKWARD") else letter


def caches_of(name: str) -> int:
    caches = getattr(opcode, "_inline_cache_entries", {})
    base = base_of(name)
    return int(caches.get(base, 0) if hasattr(caches, "get") else caches[opcode.opmap.get(base, 0)])


def literal(letters: list[str]) -> str:
    rows = ["".join(letters[start : start + 64]) for start in range(0, 256, 64)]
    return 'b"' + "\\\n                  ".join(rows) + '"'


names = getattr(dis, "_all_opname", opcode.opname)[:256]
print("    Opcodes {")
print(f"        minor_version: {sys.version_info.minor},")
print(f"        flows: *{literal([flow_of(name) for name in names])},")
print(f"        caches: *{literal([chr(ord('0') + caches_of(name)) for name in names])},")
print("    },")
