"""The search: cheapest paths first, and a few rival paths to each object so that second holders show."""

from __future__ import annotations

from .edges import Edges
from .kinds import derives, field
from .paths import BUFFER, GRAD, GRAPH, ITEM, NAME, PARAMETER, SAME, SAVED, Paths, Step

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from .edges import Edge
    from .heap import Heap
    from .paths import Path
    from .pytorch import Node, PyTorch
    from .shim import Shim

    # The reference to cut to free what a path holds: a collection, or one link (an owner and its child).
    Anchor = tuple[int, int]

MOST_NODES = 200_000
_RIVALS = 3
# A plain variable is rebound on every pass. An attribute that holds the same graph is the likelier cause.
_PLAIN_VARIABLE = 10
_BASE = Step(".base", 1)
_CONTEXT = Step(" -> ctx", 1)
_PACKED = Step(" -> packed by a saved-tensor hook", 1)


class Capped(Exception):
    pass


class Visit:
    """One way of arriving at an object."""

    __slots__ = ("parent", "target", "path", "cost", "anchor", "breadth")

    def __init__(self, parent: Visit | None, target: int, path: Path, cost: int) -> None:
        self.parent, self.target, self.path, self.cost = parent, target, path, cost
        self.anchor: Anchor = (parent.target if parent else id(path), target)
        # The size of the largest collection on the way, which is then the anchor.
        self.breadth = 1

    def passes(self, anchor: Anchor) -> bool:
        owner, child = anchor
        visit = self
        while (parent := visit.parent) is not None:
            if parent.target == owner and child in (0, visit.target):
                return True
            visit = parent
        return False


class Contents:
    """What an object holds. Keeping the object keeps its id its own."""

    __slots__ = ("owner", "edges", "items", "extents", "graph", "anchors")

    def __init__(self, owner: object, edges: list[Edge]) -> None:
        self.owner, self.edges = owner, edges
        self.items = sum(step.kind == ITEM for step, _ in edges) if edges else 0
        self.extents: list[tuple[int, int | None]] = []
        self.graph: object = None
        self.anchors: list[Anchor] = []


class Claim:
    """One path's hold on one block. `shown` is how much of it that path's tensors show."""

    __slots__ = ("visit", "shown")

    def __init__(self, visit: Visit) -> None:
        self.visit = visit
        self.shown = 0


class Search:
    def __init__(
        self, shim: Shim, heap: Heap, blocks: dict[int, tuple[int, int]], pytorch: PyTorch | None
    ) -> None:
        self.heap, self.blocks, self.pytorch = heap, blocks, pytorch
        self._shim = shim
        self._edges = Edges(shim, heap)
        self._paths = Paths()
        self._contents: dict[int, Contents] = {}
        self._nodes: dict[int, tuple[object, Node, list[Anchor]]] = {}
        self._queue: dict[int, list[tuple[Visit, object]]] = {}
        self._slots = 1
        self._work = 0
        self.partial: str | None = None
        # By block address, in order of preference.
        self.claims: dict[int, dict[Path, Claim]] = {}
        # By block address: its role, and the id of the parameter that it belongs to.
        self.roles: dict[int, tuple[str, int]] = {}
        self.parameters: dict[int, Path] = {}
        if pytorch:
            pytorch.learn_layout(heap.objects)

    def has_reached(self, found: object) -> bool:
        contents = self._contents.get(id(found))
        return contents is not None and bool(contents.anchors)

    def run(self, roots: Iterable[tuple[Step, object]]) -> None:
        """Each root is finished before the next is asked for, and takes only what is left."""
        for root in roots:
            self.run_together([root])

    def run_together(self, roots: Iterable[tuple[Step, object]], seek_rivals: bool = False) -> None:
        """What is left goes to the root with the cheapest path to it."""
        self._slots = _RIVALS if seek_rivals else 1
        for step, root in roots:
            self._push(Visit(None, id(root), self._paths.extend(None, step), step.cost), root)
        self._drain()

    def _push(self, visit: Visit, target: object) -> None:
        self._queue.setdefault(visit.cost, []).append((visit, target))

    def _drain(self) -> None:
        while self._queue:
            for visit, target in self._queue.pop(min(self._queue)):
                self.tick()
                if visit.target == 0:
                    self._flood(visit, target)
                else:
                    self._arrive(visit, target)

    def tick(self) -> None:
        self._work += 1
        if self._work % 512 == 0 and (cap := self._shim.overtime()):
            raise Capped(cap)

    def _follow(self, visit: Visit, step: Step, target: int, items: int = 0) -> Visit:
        onward = Visit(visit, target, self._paths.extend(visit.path, step), visit.cost + step.cost)
        if step.kind == ITEM and items > 1 and items >= visit.breadth:
            onward.anchor, onward.breadth = (visit.target, 0), items
        elif visit.breadth > 1 or step is GRAPH or visit.target == 0:
            onward.anchor, onward.breadth = visit.anchor, visit.breadth
        return onward

    def _arrive(self, visit: Visit, target: object) -> None:
        contents = self.contents(target)
        anchors = contents.anchors
        if len(anchors) >= self._slots or visit.anchor in anchors:
            return
        anchors.append(visit.anchor)
        for address, shown in contents.extents:
            self._claim(address, visit, shown)
        if contents.extents and visit.path.step.kind in (PARAMETER, BUFFER):
            self._note_module_tensor(visit, contents)
        elif contents.extents and self.roles.get(contents.extents[0][0]) == ("parameter", id(target)):
            self.parameters.setdefault(id(target), visit.path)
        for step, child in contents.edges:
            self.tick()
            self._push(self._follow(visit, step, id(child), contents.items), child)
        if contents.graph is not None:
            # A whole graph is one visit, whose target is 0.
            onward = self._follow(visit, GRAPH, 0)
            onward.cost += _PLAIN_VARIABLE * (visit.path.step.kind == NAME)
            self._push(onward, contents.graph)

    def _claim(self, address: int, visit: Visit, shown: int | None) -> None:
        if address in self.blocks:
            claims = self.claims.setdefault(address, {})
            if claims and self._slots == 1 and visit.path not in claims:
                return
            claim = claims.get(visit.path) or claims.setdefault(visit.path, Claim(visit))
            claim.shown += self.blocks[address][0] if shown is None else shown

    def _note_module_tensor(self, visit: Visit, contents: Contents) -> None:
        if visit.path.step.kind == BUFFER:
            self._note_role(contents.owner, "buffer", None)
        else:
            known = self.parameters.get(visit.target)
            if known is None or known.step.kind != PARAMETER:
                self.parameters[visit.target] = visit.path

    def _note_role(self, tensor: object, role: str, parameter: object) -> None:
        assert self.pytorch
        for address, _ in self.pytorch.extents(tensor):
            self.roles.setdefault(address, (role, id(parameter)))

    def contents(self, owner: object) -> Contents:
        contents = self._contents.get(id(owner))
        if contents is None:
            contents = self._contents[id(owner)] = Contents(owner, self._edges.of(owner))
            if self.heap.buffers:
                self._add_buffer(contents)
            if self.pytorch:
                try:
                    self._add_pytorch(contents, self.pytorch)
                except RuntimeError:
                    pass  # An unusual tensor must not cost the others their holders.
        return contents

    def _add_buffer(self, contents: Contents) -> None:
        owner, kind, array = contents.owner, type(contents.owner), self.heap.array
        if kind is bytearray:
            contents.extents.append((self._shim.words(id(owner), (), 5)[4], None))
        elif array is not None and derives(kind, array):
            base = field(array, "base")(owner)
            if base is None:
                contents.extents.append((self._shim.words(id(owner), (), 3)[2], None))
            else:
                contents.edges.append((_BASE, base))
        elif id(owner) in self.blocks:
            contents.extents.append((id(owner), None))

    def _add_pytorch(self, contents: Contents, pytorch: PyTorch) -> None:
        owner, kind = contents.owner, type(contents.owner)
        if derives(kind, pytorch.tensor):
            contents.extents = pytorch.extents(owner)
            contents.graph = pytorch.graph(owner)
            # A tensor that is its node's only owner shows it to the collector. The graph covers that.
            contents.edges = [edge for edge in contents.edges if edge[1] is not contents.graph]
            gradient = pytorch.gradient(owner)
            if derives(kind, pytorch.parameter):
                self._note_role(owner, "parameter", owner)
            if gradient is not None:
                contents.edges.append((GRAD, gradient))
                self._note_role(gradient, "gradient", owner)
        elif derives(kind, pytorch.storage):
            contents.extents = [(pytorch.storage_data(owner), None)]
        elif derives(kind, pytorch.optimizer):
            for parameter, state in pytorch.optimizer_state(owner):
                self._note_role(state, "optimizer_state", parameter)
        elif pytorch.has_graphs and pytorch.is_node(kind):
            contents.graph = owner

    def node(self, wrapper: object) -> tuple[object, Node, list[Anchor]] | None:
        """`None` past the cap."""
        known = self._nodes.get(id(wrapper))
        if known is None:
            if len(self._nodes) >= MOST_NODES:
                self.partial = f"the autograd graphs have more than the cap of {MOST_NODES:,} nodes"
                return None
            assert self.pytorch
            known = self._nodes[id(wrapper)] = (wrapper, self.pytorch.node(wrapper), [])
        return known

    def _flood(self, visit: Visit, start: object) -> None:
        assert self.pytorch
        saved = self._follow(visit, SAVED, 0)
        pending = [start]
        while pending:
            self.tick()
            known = self.node(pending.pop())
            if known is None:
                return
            wrapper, node, anchors = known
            if len(anchors) >= self._slots or visit.anchor in anchors:
                continue
            anchors.append(visit.anchor)
            pending += node.next
            for address in node.saved:
                self._claim(address, saved, None)
            for address in node.native:
                self._claim(address, visit, None)
            for held in node.objects:
                is_tensor = derives(type(held), self.pytorch.tensor)
                if is_tensor or id(held) in self.heap.objects:
                    step = _CONTEXT if held is wrapper else SAME if is_tensor else _PACKED
                    self._push(self._follow(visit, step, id(held)), held)
