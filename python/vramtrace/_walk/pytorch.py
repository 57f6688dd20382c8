"""Reads tensors and autograd nodes without running hooks, overrides or lazy work."""

from __future__ import annotations

from .kinds import ancestry, derives, descendants, field, globals_of, loaded, members
from .roots import is_importing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from contextlib import AbstractContextManager
    from typing import Any

    from .shim import Shim

# The C++ object's address follows the header of a Python tensor, storage, node or `SavedTensor`.
_CDATA = 2
# No version's node is shorter. Its words lead to its edges and metadata on the native heap.
_NODE_WORDS = 40
# `make_shared` puts its counts before the node.
_SHARED_COUNTS = 16
_SPARSE_PARTS = {
    "torch.sparse_coo": ("_indices", "_values"),
    "torch.sparse_csr": ("crow_indices", "col_indices", "values"),
    "torch.sparse_bsr": ("crow_indices", "col_indices", "values"),
    "torch.sparse_csc": ("ccol_indices", "row_indices", "values"),
    "torch.sparse_bsc": ("ccol_indices", "row_indices", "values"),
}


class Node:
    """What one autograd node keeps."""

    __slots__ = ("next", "saved", "native", "objects")

    def __init__(self) -> None:
        self.next: list[object] = []
        # Addresses: of saved tensors' data, and of what may be the node's own parts.
        self.saved: list[int] = []
        self.native: list[int] = []
        self.objects: list[object] = []


class PyTorch:
    @staticmethod
    def find(shim: Shim, has_heap: bool, backward_is_still: bool) -> PyTorch | None:
        if loaded("torch", "Tensor") is None:
            return None
        try:
            return PyTorch(shim, has_heap, backward_is_still)
        except (AttributeError, KeyError, TypeError):
            if not is_importing():
                shim.warn("this PyTorch is not one that vramtrace knows: holders will not be named")
            return None

    def __init__(self, shim: Shim, has_heap: bool, backward_is_still: bool) -> None:
        self._shim = shim
        self._has_heap = has_heap
        self.has_graphs = backward_is_still
        native = globals_of(loaded("torch", "_C")) or {}
        self.tensor: type = native["TensorBase"]
        self.storage: type = native["StorageBase"]
        self.parameter: type | None = loaded("torch.nn.parameter", "Parameter")
        self.optimizer: type | None = loaded("torch.optim.optimizer", "Optimizer")
        self._function: type = native["_FunctionBase"]
        self._built_in_nodes = [
            k for k in (globals_of(native["_functions"]) or {}).values() if type(k) is type
        ]
        self._node_types = {id(kind) for kind in self._built_in_nodes}
        self.without_overrides: Callable[[], AbstractContextManager[None]] = native["DisableTorchFunction"]
        self._without_dispatch = native["_DisableTorchDispatch"]
        self._without_gradients = native["_AutoDispatchBelowAutograd"]
        self._plain_dispatch = native["_disabled_torch_dispatch_impl"]
        # `data_ptr()` would copy a lazy clone, and `untyped_storage()` would leave an object behind.
        self._data_address: Callable[[object], int] = native["_data_address"]
        self._storage_address: Callable[[object], int] = native["_storage_address"]
        self._has_storage: Callable[[object], bool] = native["_has_storage"]
        self._methods = members(self.tensor)
        self._read = {
            name: field(self.tensor, name)
            for name in "_base _cdata _version grad grad_fn is_leaf layout requires_grad retains_grad".split()
        }
        shim.watch_gradients(self.tensor)
        self._storage_cdata = field(self.storage, "_cdata")
        # Which word of a TensorImpl points to its StorageImpl, and which word of that to the data.
        self._layout: tuple[int, int] | None = None
        self._saved_readers: dict[int, list[Callable[[object], Any]]] = {}
        self._is_plain: dict[int, bool] = {}

    def types(self) -> list[type]:
        bases = (self.tensor, self.storage, self._function)
        return [kind for base in bases for kind in descendants(base)] + self._built_in_nodes

    def fixes(self) -> list[tuple[type, object]]:
        methods = [(base, members(base).get("_fix_weakref")) for base in (self.tensor, self.storage)]
        return [(kind, method) for base, method in methods if method for kind in descendants(base)]

    def is_node(self, kind: type) -> bool:
        return id(kind) in self._node_types or derives(kind, self._function)

    def learn_layout(self, objects: dict[int, Any]) -> None:
        """Finds the private offsets by looking for addresses that PyTorch itself gives for a tensor."""
        tensors = (found for found in objects.values() if derives(type(found), self.tensor))
        for tensor in tensors:
            if self._plain(type(tensor)) and (data := self.address(tensor)):
                storage = self._storage_address(tensor)
                outer = self._shim.words(self._read["_cdata"](tensor), (), 6)
                inner = self._shim.words(storage, (), 6)
                if storage in outer and data in inner:
                    self._layout = (outer.index(storage), inner.index(data))
                else:
                    self._shim.warn(
                        "this PyTorch is not one that vramtrace knows: some holders will be missed"
                    )
                return

    def _plain(self, kind: type) -> bool:
        """A class with its own `__torch_dispatch__` may answer even `numel()` in Python."""
        if id(kind) not in self._is_plain:
            own = (members(base).get("__torch_dispatch__", self._plain_dispatch) for base in ancestry(kind))
            self._is_plain[id(kind)] = all(dispatch is self._plain_dispatch for dispatch in own)
        return self._is_plain[id(kind)]

    def address(self, tensor: object) -> int:
        try:
            return self._data_address(tensor) if self._has_storage(tensor) else 0
        except RuntimeError:
            return 0

    def extents(self, tensor: object) -> list[tuple[int, int | None]]:
        """The address of each storage of a tensor, and how many of its bytes the tensor shows."""
        address = self.address(tensor)
        if not self._plain(type(tensor)):
            return [(address, None)]
        if address:
            try:
                return [(address, self._methods["numel"](tensor) * self._methods["element_size"](tensor))]
            except RuntimeError:
                return [(address, None)]
        parts = _SPARSE_PARTS.get(str(self._read["layout"](tensor)), ())
        if not parts:
            return []
        with self._without_dispatch(), self._without_gradients():
            return [(self.address(self._methods[part](tensor)), None) for part in parts]

    def storage_data(self, storage: object) -> int:
        if self._layout is None:
            return 0
        return self._word(self._storage_cdata(storage), (), self._layout[1])

    def _word(self, address: int, through: tuple[int, ...], index: int) -> int:
        words = self._shim.words(address, through, index + 1)
        return words[index] if words else 0

    def _may_be_stale(self, tensor: object) -> bool:
        """Once a view's base has been written to, `grad_fn` and `is_leaf` make a new node, or raise."""
        if not self._methods["_is_view"](tensor):
            return False
        read = self._read
        return bool(
            read["requires_grad"](tensor)
            and not self._methods["is_inference"](tensor)
            and read["_version"](tensor)
        )

    def gradient(self, tensor: object) -> object:
        """Asking a tensor that is no leaf for its gradient makes PyTorch warn."""
        read = self._read
        if not self.has_graphs:
            return None
        if read["retains_grad"](tensor) or not self._may_be_stale(tensor) and read["is_leaf"](tensor):
            return self._shim.gradient(read["grad"], tensor)
        return None

    def graph(self, tensor: object) -> object:
        read = self._read
        if not self.has_graphs or not read["requires_grad"](tensor):
            return None
        node = None if self._may_be_stale(tensor) else read["grad_fn"](tensor)
        # A view keeps its base, and so its base's graph.
        if node is None and self._methods["_is_view"](tensor):
            return read["grad_fn"](read["_base"](tensor))
        return node

    def node(self, wrapper: object) -> Node:
        node, kind = Node(), type(wrapper)
        is_custom = derives(kind, self._function)
        if id(kind) not in self._saved_readers:
            owner = self._function if is_custom else kind
            names = ["next_functions", *(name for name in members(owner) if name.startswith("_raw_saved_"))]
            self._saved_readers[id(kind)] = [field(owner, name) for name in names]
        next_functions, *readers = self._saved_readers[id(kind)]
        try:
            node.next = [following for following, _ in next_functions(wrapper) if following is not None]
        except RuntimeError:  # A custom Function's `ctx` can outlive its node.
            return node
        for reader in readers:
            try:
                saved = reader(wrapper)
            except RuntimeError:  # Backward has freed them.
                continue
            for one in saved if type(saved) is tuple else (saved,):
                self._add_saved(one, node)
        if is_custom:
            node.objects.append(wrapper)
        elif "variable" in members(kind):
            node.objects.append(field(kind, "variable")(wrapper))
        if self._has_heap and not is_custom:
            address = self._word(id(wrapper), (), _CDATA)
            node.native += [address, address - _SHARED_COUNTS, *self._shim.words(address, (), _NODE_WORDS)]
        return node

    def _add_saved(self, saved: Any, node: Node) -> None:
        """`_saved_*` would run unpack hooks, and `.data` would leave a Python object on each saved tensor."""
        if saved is None:
            return
        if self._layout is not None:
            storage, data = self._layout
            # A SavedVariable begins with its tensor.
            if address := self._word(id(saved), (_CDATA, 0, storage), data):
                node.saved.append(address)
                if self._has_heap:
                    node.native += [
                        self._word(id(saved), (_CDATA,), 0),
                        self._word(id(saved), (_CDATA, 0), storage),
                    ]
                return
        # It is freed, sparse, or packed by a hook.
        for name in ("data", "unpack_hook"):
            try:
                packed = getattr(saved, name, None)
            except RuntimeError:
                return
            if packed is None:
                return
            node.objects.append(packed)

    def optimizer_state(self, optimizer: object) -> Iterator[tuple[object, object]]:
        """Each parameter with each tensor that the optimizer keeps for it."""
        table: Any = (self._shim.attributes(optimizer) or {}).get("state")
        for parameter, state in list(dict.items(table)) if derives(type(table), dict) else ():
            for value in list(dict.values(state)) if derives(type(state), dict) else ():
                for tensor in list(value) if type(value) is list else (value,):
                    if derives(type(tensor), self.tensor):
                        yield parameter, tensor
