"""Paths as the user would type them. Like paths are one object, which is how thousands fold into one."""

from __future__ import annotations

# What a path passes through. The names are those of the capture format's `Hint`.
HINTS = "autograd view traceback hook cache bound_method closure generator grad_cycle local native".split()
AUTOGRAD, VIEW, TRACEBACK, HOOK, CACHE, BOUND_METHOD, CLOSURE, GENERATOR, GRAD_CYCLE, LOCAL, NATIVE = (
    1 << bit for bit in range(len(HINTS))
)
GARBAGE = 1 << len(HINTS)
# The path begins at a tensor that an operator has just returned.
IN_FLIGHT = GARBAGE << 1
# Only a walk of the whole heap finds it.
FAR = GARBAGE << 2

# The kinds of step.
OTHER, NAME, ATTRIBUTE, ITEM, SUBMODULE, PARAMETER, BUFFER, GRADIENT, FINAL = range(9)

_LONGEST_NAME = 60
_DEEPEST = 24


class Step:
    """`owner` tells apart attributes of one name in different classes."""

    __slots__ = ("text", "cost", "kind", "hints", "owner")

    def __init__(self, text: str, cost: int = 2, kind: int = OTHER, hints: int = 0, owner: int = 0) -> None:
        self.text, self.cost, self.kind, self.hints, self.owner = text, cost, kind, hints, owner


SAME = Step("", 0)
ANY_ITEM = Step("[*]", 2, ITEM)
ANY_KEY = Step(".keys()[*]", 3, ITEM)
GRAD = Step(".grad", 2, GRADIENT)
GRAPH = Step(" -> autograd graph", 6, OTHER, AUTOGRAD)
SAVED = Step(" -> saved for backward", 1, FINAL)


def shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 3] + "..."


def attribute(name: str, owner: type, kind: int = ATTRIBUTE, hints: int = 0) -> Step:
    if name.endswith("_hooks"):
        hints |= HOOK
    return Step("." + shortened(name), 3 if name.startswith("_") else 2, kind, hints, id(owner))


class Path:
    __slots__ = ("parent", "step", "hints", "depth", "repeated")

    def __init__(self, parent: Path | None, step: Step) -> None:
        self.parent = parent
        self.step = step
        self.hints: int = step.hints | (parent.hints if parent else 0)
        self.depth: int = parent.depth + 1 if parent else 0
        # How many of the steps that end here go round and round, as in a linked list.
        self.repeated = 0

    def text(self) -> str:
        pieces: list[str] = []
        for path in reversed(self.ancestry()):
            pieces.append(path.step.text)
            if path.repeated:
                pieces[-path.repeated] = "(" + pieces[-path.repeated]
                pieces[-1] += ")*"
        return "".join(pieces)

    def ancestry(self) -> list[Path]:
        """From this path back to its root."""
        paths = [self]
        while parent := paths[-1].parent:
            paths.append(parent)
        return paths

    def whole_model(self) -> str | None:
        """`net.parameters()` for the path of any one parameter of `net`; likewise gradients and buffers."""
        path, suffix = self, ""
        if path.step.kind == GRADIENT and path.parent:
            path, suffix = path.parent, " -> .grad"
        if path.step.kind not in (PARAMETER, BUFFER):
            return None
        model = next(outer for outer in path.ancestry()[1:] if outer.step.kind != SUBMODULE)
        return model.text() + (".parameters()" if path.step.kind == PARAMETER else ".buffers()") + suffix


class Paths:
    """Makes paths. The table is kept here so that no path refers to its children."""

    def __init__(self) -> None:
        self._known: dict[tuple[Path | None, str, int, int], Path] = {}

    def extend(self, path: Path | None, step: Step) -> Path:
        key = (path, step.text, step.kind, step.owner)
        known = self._known.get(key)
        if known is None:
            known = self._known[key] = self._make(path, step)
        return known

    def _make(self, path: Path | None, step: Step) -> Path:
        if path is None:
            return Path(None, step)
        if not step.text or path.step.kind == FINAL:
            return path
        if step is GRAPH or step.kind == ATTRIBUTE or step.hints & CLOSURE:
            for distance, earlier in enumerate(path.ancestry()[:-1], 1):
                if (earlier.step.text, earlier.step.owner) == (step.text, step.owner):
                    if step is not GRAPH:
                        path.repeated = distance
                    return earlier
        if path.depth >= _DEEPEST:
            return self.extend(path, Step(" -> ...", 0, FINAL)) if step.kind != FINAL else Path(path, step)
        return Path(path, step)
