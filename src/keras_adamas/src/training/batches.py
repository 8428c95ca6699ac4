"""A step's data, as host arrays in the types that a program reads."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from adamas.devices.base import Array
from adamas.tracing.trees import flatten, map_leaves
from keras_adamas.src.dtypes import CARRIERS, DType, canonical
from keras_adamas.src.operands import convert_to_tensor
from keras_adamas.src.tensor import Tensor, adopt

_AS_THEY_ARE = {np.dtype(name): canonical(name) for name, carrier in CARRIERS.items() if name == carrier}
_FLOAT64, _INT64 = np.dtype(np.float64), np.dtype(np.int64)


def with_builtin_nodes(tree: Any) -> Any:
    """Return a nesting with Python's own dictionaries and lists in place of other kinds."""
    if isinstance(tree, np.ndarray):
        return tree
    if isinstance(tree, tuple):
        return getattr(tree, "_make", tuple)([with_builtin_nodes(child) for child in tree])
    if isinstance(tree, list):
        return [with_builtin_nodes(child) for child in tree]
    return (
        {key: with_builtin_nodes(child) for key, child in tree.items()} if isinstance(tree, Mapping) else tree
    )


def _carried(leaf: object) -> tuple[Array, DType]:
    if isinstance(leaf, np.ndarray):
        if (dtype := _AS_THEY_ARE.get(leaf.dtype)) is not None:
            return np.asarray(leaf, order="C"), dtype
        if leaf.dtype is _FLOAT64:
            with np.errstate(over="ignore"):
                return _carried(np.asarray(leaf, np.float32, order="C"))
        if leaf.dtype is _INT64 and np.array_equal(narrow := leaf.astype(np.int32, order="C"), leaf):
            return _carried(narrow)
    tensor = convert_to_tensor(leaf)
    return tensor.carried_numbers(), tensor.dtype


class Batch:
    """The arrays of a nesting such as `(x, y)`. They are copied only if their type or order need it."""

    __slots__ = ("_structure", "_tree", "arrays", "dtypes")

    def __init__(self, data: Any) -> None:
        self._tree = with_builtin_nodes(data)
        leaves: list[Any] = []
        self._structure = flatten(self._tree, leaves), tuple([leaf is None for leaf in leaves])
        pairs = [_carried(leaf) for leaf in leaves if leaf is not None]
        self.arrays = [array for array, _ in pairs]
        self.dtypes = tuple([dtype for _, dtype in pairs])
        """The Keras type of each array."""

    @property
    def signature(self) -> Hashable:
        """All that a trace depends on."""
        return self._structure, self.dtypes, *[array.shape for array in self.arrays]

    @property
    def rows(self) -> int | None:
        """The length of the first axis, if all the arrays agree on one."""
        lengths = {len(array) if array.ndim else None for array in self.arrays}
        return lengths.pop() if len(lengths) == 1 else None

    def take(self, rows: slice | Array) -> Batch:
        """Return a batch of these rows."""
        part = object.__new__(Batch)
        part._tree, part._structure, part.dtypes = self._tree, self._structure, self.dtypes
        part.arrays = [array[rows] for array in self.arrays]
        return part

    def nested(self, leaves: Iterable[object]) -> Any:
        """Return the data's nesting, with these leaves in place of its arrays."""
        remaining = iter(leaves)
        return map_leaves(lambda leaf: None if leaf is None else next(remaining), self._tree)

    def tensors(self) -> list[Tensor]:
        return [adopt(array.copy(), dtype) for array, dtype in zip(self.arrays, self.dtypes, strict=True)]
