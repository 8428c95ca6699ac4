"""Shards as users hold them."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, final

import numpy as np

from adamas.arguments import flag, strict, whole
from adamas.data import batches
from adamas.data.batches import Batch, mapped
from adamas.data.shards.reading import read
from adamas.data.shards.store import Store
from adamas.destinations import as_path

if TYPE_CHECKING:
    from adamas.data.pipeline.pipeline import Pipeline


@final
@strict
class Shards:
    """The rows that `prepare` wrote in a folder. They are mapped, not read."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = as_path(folder, "a folder of shards").absolute()
        self._store = read(self._folder)

    def __len__(self) -> int:
        return self._store.rows

    @property
    def shape(self) -> Any:
        """That of a row of x, or a list or a dictionary of them."""
        return mapped(self._store.shards[0].x, lambda array: array.shape[1:])

    @property
    def labels(self) -> list[Any] | None:
        return None if self._store.legend.labels is None else list(self._store.legend.labels)

    @property
    def pipeline(self) -> "Pipeline | None":
        return self._store.legend.pipeline

    @strict
    def batches(
        self, batch_size: int = 32, *, shuffle: bool = True, seed: int = 0, epoch: int = 0
    ) -> Iterator[tuple[Any, ...]]:
        """Every row once, as `(x, y)` or `(x, y, weights)`, in the order that `fit` reads them."""
        size, key = whole("batch_size", batch_size), (whole("seed", seed, 0), whole("epoch", epoch, 0))
        return _cut(self._store.shuffled(*key) if flag("shuffle", shuffle) else self._store.in_turn(), size)

    def __repr__(self) -> str:
        return f"Shards({str(self._folder)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Shards, (self._folder,)


def holding(store: Store) -> Shards:
    """Shards that are in no folder."""
    shards = Shards.__new__(Shards)
    shards._folder, shards._store = Path("temporary"), store
    return shards


def _cut(parts: Iterator[Batch], size: int) -> Iterator[tuple[Any, ...]]:
    for part in batches.in_multiples(parts, size):
        starts = range(0, len(part), size)
        if all(isinstance(own, np.ndarray) for own in part.as_tuple()):  # Python's time counts here.
            yield from zip(*([own[at : at + size] for at in starts] for own in part.as_tuple()), strict=True)
        else:
            yield from (part[at : at + size].as_tuple() for at in starts)
