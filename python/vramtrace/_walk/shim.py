"""What the shim gives the walk. This module is only for type checking; `crates/preload` implements it."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol


class Shim(Protocol):
    def scan(
        self,
        near: list[object],
        far: list[object],
        types: list[type],
        fixes: list[tuple[type, object]],
        buffers: bool,
        is_whole: bool,
        /,
    ) -> tuple[list[Any], bytes, str | None]:
        """The objects that lead to one of `types` without passing through a namespace in `near` or `far`.

        It looks at all objects if `is_whole`, or else at those that `near` leads to. With `buffers`, an
        object that is itself a live block counts as one of `types`. Returns the objects, a state for each
        (see `heap`), and the cap that was hit. No other thread runs meanwhile.

        `fixes` gives the `_fix_weakref` of each class of tensors or storages. See `preserved.rs`.
        """

    def words(self, address: int, through: Sequence[int], count: int, /) -> list[int]:
        """Follows the pointer at each word index of `through`, then reads `count` words. Null gives none."""

    def objects(self, address: int, through: Sequence[int], first: int, count: int, /) -> list[Any]:
        """Like `words`, from index `first`, for words that point to objects. Null gives `None`."""

    def attributes(self, owner: object, /) -> dict[object, object] | None:
        """An object's own `__dict__`, whatever its class says."""

    def watch_gradients(self, tensor_class: type, /) -> None:
        """Makes `gradient` safe from now on."""

    def gradient(self, read: Callable[[object], object], tensor: object, /) -> object:
        """`read(tensor)`, or `None` if another thread is half way through setting that tensor's `grad`."""

    def overtime(self) -> str | None:
        """Names the time cap, once it has been hit."""

    def warn(self, message: str, /) -> None: ...
