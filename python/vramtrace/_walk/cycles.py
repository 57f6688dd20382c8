"""Roots for what no name leads to: cycles that wait for the collector, and cycles that it cannot see."""

from __future__ import annotations

from .frames import function_name
from .kinds import class_name, derives
from .paths import FAR, FINAL, GARBAGE, GRAD_CYCLE, OTHER, Step

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from .edges import Edge
    from .roots import Root
    from .search import Search

_GRADIENT_CYCLE = Step(
    "a tensor's .grad -> autograd graph -> the same tensor (a cycle in C++)", 0, FINAL, GRAD_CYCLE | FAR
)
_GRAD_FN = Step(".grad_fn")
_PLUMBING = {"cell", "tuple", "list", "dict", "set", "method", "traceback", "frame", "OrderedDict"}
_LONGEST_SHOWN = 6


def gradient_cycles(search: Search) -> Iterator[Root]:
    """`backward(create_graph=True)` leaves a gradient whose graph holds the tensor that holds it."""
    pytorch = search.pytorch
    if pytorch is None:
        return
    for found in search.heap.held_from_outside:
        if derives(type(found), pytorch.tensor) and not search.has_reached(found):
            try:
                gradient = pytorch.gradient(found)
                graph = None if gradient is None else pytorch.graph(gradient)
            except RuntimeError:  # A collection on another thread has emptied it.
                continue
            if _leads_to(search, graph, found):
                yield _GRADIENT_CYCLE, found


def _leads_to(search: Search, start: object, tensor: object) -> bool:
    pending, seen = [] if start is None else [start], set()
    while pending:
        search.tick()
        known = search.node(pending.pop())
        if known is not None and id(known[0]) not in seen:
            seen.add(id(known[0]))
            if any(held is tensor for held in known[1].objects):
                return True
            pending += known[1].next
    return False


def garbage_roots(search: Search) -> Iterator[Root]:
    """One member of each unreachable cycle that no other garbage refers to."""
    garbage = {id(found): found for found in search.heap.unreachable}
    # Of what is left, the object that a depth-first search finishes last is in such a cycle. If it is in
    # none, it is a part that paths leave out, such as a cell or a `__dict__`.
    for found in reversed(_finishing_order(search, garbage)):
        if not search.has_reached(found) and (cycle := _cycle_through(search, garbage, found)):
            yield _describe(cycle)


def _edges(search: Search, found: object) -> list[Edge]:
    """A custom Function that puts its output on `ctx` makes a cycle through that output's node."""
    contents = search.contents(found)
    if contents.graph is None or contents.graph is found:
        return contents.edges
    return [*contents.edges, (_GRAD_FN, contents.graph)]


def _finishing_order(search: Search, garbage: dict[int, object]) -> list[object]:
    order, seen, pending = [], set(), [(start, False) for start in garbage.values()]
    while pending:
        search.tick()
        found, is_finished = pending.pop()
        if is_finished:
            order.append(found)
        elif id(found) not in seen:
            seen.add(id(found))
            pending.append((found, True))
            pending += [(child, False) for _, child in _edges(search, found) if id(child) in garbage]
    return order


def _cycle_through(search: Search, garbage: dict[int, object], start: object) -> list[tuple[object, Step]]:
    """The shortest cycle, as each member with the step that leaves it."""
    came_from: dict[int, tuple[object, Step]] = {}
    frontier = [start]
    for found in frontier:
        search.tick()
        for step, child in _edges(search, found):
            if id(child) in garbage and id(child) not in came_from:
                came_from[id(child)] = (found, step)
                frontier.append(child)
        if id(start) in came_from:
            cycle = [came_from[id(start)]]
            while cycle[-1][0] is not start:
                cycle.append(came_from[id(cycle[-1][0])])
            return cycle[::-1]
    return []


def _describe(cycle: list[tuple[object, Step]]) -> Root:
    """Begins at the member with the best name, so that like cycles read alike."""
    ranks = [(class_name(type(member)) in _PLUMBING, _name(member), step.text) for member, step in cycle]
    first = ranks.index(min(ranks))
    cycle = cycle[first:] + cycle[:first]
    steps = "".join(step.text for _, step in cycle[:_LONGEST_SHOWN]) + " ..." * (len(cycle) > _LONGEST_SHOWN)
    name, hints = _name(cycle[0][0]), GARBAGE | FAR
    for _, step in cycle:
        hints |= step.hints
    return Step(f"reference cycle ({name}{steps}): {name}", 0, OTHER, hints), cycle[0][0]


def _name(member: Any) -> str:
    if type(member) is type(_name):
        return function_name(member.__code__)
    return f"<{class_name(type(member))}>"
