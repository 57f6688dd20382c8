"""The holder walk: finds the path from the user's names to each live block.

The shim carries these sources and runs them on a thread of its own, with the cycle collector off. They run no
code of the program's, make no CUDA call, and make no reference cycle, so all that they touch is let go on
return. They import only what is built in or already loaded.
"""

from __future__ import annotations

from .cycles import garbage_roots, gradient_cycles
from .heap import scan
from .holdings import encode, holdings
from .kinds import loaded
from .pytorch import PyTorch
from .roots import Roots, is_importing
from .search import Capped, Search

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .shim import Shim

# What the shim says of a walk. Without WHOLE_HEAP it starts only from the user's globals and from frames.
HAS_TENSORS, HAS_HEAP, BACKWARD_IS_STILL, WHOLE_HEAP = 1, 2, 4, 8


def walk(shim: Shim, table: bytes, flags: int) -> bytes | None:
    """The holders of the blocks in `table` (an address, a size and an origin for each), as JSON."""
    if not flags & HAS_TENSORS and is_importing():
        return None
    has_heap, is_whole = bool(flags & HAS_HEAP), bool(flags & WHOLE_HEAP)
    words = memoryview(table).cast("Q")
    blocks = dict(zip(words[0::3], zip(words[1::3], words[2::3], strict=True), strict=True))
    pytorch = PyTorch.find(shim, has_heap, bool(flags & BACKWARD_IS_STILL))
    if pytorch is None:
        return encode(*_search(shim, blocks, None, has_heap, is_whole)) if has_heap else None
    with pytorch.without_overrides():
        found, partial = _search(shim, blocks, pytorch, has_heap, is_whole)
    if not pytorch.has_graphs:
        partial = partial or "backward was running, so gradients and autograd graphs were left out"
    return encode(found, partial)


def _search(
    shim: Shim, blocks: dict[int, tuple[int, int]], pytorch: PyTorch | None, has_heap: bool, is_whole: bool
) -> tuple[list[dict[str, object]], str | None]:
    roots = Roots(shim)
    heap = scan(shim, roots, pytorch, has_heap, is_whole)
    search = Search(shim, heap, blocks, pytorch)
    partial = heap.partial
    try:
        search.run_together(roots.of_user(heap), seek_rivals=True)
        if is_whole:
            search.run_together(roots.of_library_globals(heap), seek_rivals=True)
        for variables in roots.of_each_library_frame(heap):
            search.run_together(variables)
        if is_whole:
            search.run(roots.of_temporaries(heap))
            search.run(gradient_cycles(search))
            search.run(roots.of_native_code(heap, tensors=False))
            search.run(garbage_roots(search))
            search.run(roots.of_native_code(heap, tensors=True))
    except Capped as cap:
        partial = str(cap)
    return holdings(search), partial or search.partial


def torch_version() -> bytes | None:
    version = loaded("torch.version", "__version__")
    return version.encode(errors="replace") if type(version) is str else None
