"""Gives each block to one of the paths that claim it, and writes the answer for the shim."""

from __future__ import annotations

from .paths import FAR, GARBAGE, HINTS, IN_FLIGHT, SAVED, VIEW

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .paths import Path
    from .search import Claim, Search, Visit

# PyTorch rounds every block up to this, so a tensor in one is not a view of anything larger.
_SMALLEST_BLOCK = 512
# A dearer path takes a block only if it keeps this many times as much of the block's origin.
_CLEARLY_MORE = 1.5
_MOST_OTHERS = 3
_ESCAPES = {code: f"\\u{code:04x}" for code in (*range(32), *b'"\\')}


class Candidate:
    __slots__ = ("text", "hints", "is_model", "visit")

    def __init__(self, text: str, hints: int, is_model: bool, visit: Visit) -> None:
        self.text, self.hints, self.is_model, self.visit = text, hints, is_model, visit


class Group:
    """The blocks of one origin that one holder keeps."""

    __slots__ = ("addresses", "size", "others")

    def __init__(self) -> None:
        self.addresses: list[int] = []
        self.size = 0
        self.others: dict[str, int] = {}


def _candidates(claims: dict[Path, Claim], size: int, texts: dict[Path, tuple[str, bool]]) -> list[Candidate]:
    found: dict[str, Candidate] = {}
    for path, claim in claims.items():
        if path not in texts:
            model = path.whole_model()
            texts[path] = (model or path.text(), model is not None)
        (text, is_model), hints = texts[path], path.hints
        if not is_model and size > _SMALLEST_BLOCK and 2 * claim.shown <= size:
            text, hints = text + " -> view of a larger tensor", hints | VIEW
        found.setdefault(text, Candidate(text, hints, is_model, claim.visit))
    return list(found.values())


def holdings(search: Search) -> list[dict[str, object]]:
    texts: dict[Path, tuple[str, bool]] = {}
    candidates = {
        address: _candidates(claims, search.blocks[address][0], texts)
        for address, claims in search.claims.items()
    }
    kept: dict[tuple[int, str], int] = {}
    for address, rivals in candidates.items():
        size, origin = search.blocks[address]
        for rival in rivals:
            kept[origin, rival.text] = kept.get((origin, rival.text), 0) + size

    groups: dict[tuple[int, str, int, str | None, Path | None], Group] = {}
    for address, rivals in candidates.items():
        size, origin = search.blocks[address]
        # `loss` keeps one step's graph and `total` keeps them all: `total` is the holder, even of the last.
        best, *rest = [rival for rival in rivals if rival.is_model] or rivals
        for rival in rest:
            if kept[origin, rival.text] >= _CLEARLY_MORE * kept[origin, best.text]:
                best = rival
        role, parameter = search.roles.get(
            address, ("activation" if best.visit.path.step is SAVED else None, 0)
        )
        key = (origin, best.text, best.hints, role, search.parameters.get(parameter))
        group = groups.get(key) or groups.setdefault(key, Group())
        group.addresses.append(address)
        group.size += size
        for rival in rivals:
            if rival is not best and _is_independent(rival.visit, best.visit):
                group.others[rival.text] = group.others.get(rival.text, 0) + size

    return [
        {
            "addresses": group.addresses,
            "holder": text,
            "also": [other for other, size in group.others.items() if 2 * size > group.size][:_MOST_OTHERS],
            "role": role,
            "parameter": parameter.text() if parameter else None,
            "garbage": bool(hints & GARBAGE),
            "in_flight": bool(hints & IN_FLIGHT),
            "is_far": bool(hints & FAR),
            "hints": [name for bit, name in enumerate(HINTS) if hints >> bit & 1],
        }
        for (_, text, hints, role, parameter), group in groups.items()
    ]


def _is_independent(rival: Visit, holder: Visit) -> bool:
    return (
        rival.anchor != holder.anchor and not rival.passes(holder.anchor) and not holder.passes(rival.anchor)
    )


def encode(found: list[dict[str, object]], partial: str | None) -> bytes:
    return _json({"holdings": found, "partial": partial}).encode(errors="replace")


def _json(value: object) -> str:
    """The program may not have imported `json`."""
    if isinstance(value, str):
        return f'"{value.translate(_ESCAPES)}"'
    if isinstance(value, list):
        return f"[{','.join(map(_json, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{_json(key)}:{_json(item)}" for key, item in value.items()) + "}"
    return "null" if value is None else str(value).lower()
