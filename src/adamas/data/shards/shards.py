"""Shards as users hold them."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, final

import numpy as np

from adamas.arguments import flag, strict, whole
from adamas.data import batches
from adamas.data.batch_share import Share
from adamas.data.batches import Batch, mapped
from adamas.data.shards.flight.addresses import addresses_of, is_served
from adamas.data.shards.reading import read
from adamas.data.shards.store import BaseStore, Store
from adamas.destinations import as_path
from adamas.errors import AdamasError
from adamas.extras import require

if TYPE_CHECKING:
    from adamas.data.pipeline.pipeline import Pipeline


@final
@strict
class Shards:
    """The rows that `prepare` wrote: mapped from their folder, or streamed from `adamas serve`.

    For servers, give an address or a list of them. `ca` is the file of the certificate that signed theirs,
    and `patience` the seconds to wait for one that is away. A pickle leaves `token` out, so other processes
    need it in the variable ADAMAS_TOKEN.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str] | Sequence[str],
        *,
        token: str | None = None,
        ca: str | os.PathLike[str] | None = None,
        patience: float | None = None,
    ) -> None:
        self._source: str | list[str]
        self._store: BaseStore
        self._options: dict[str, Any] = {}
        if is_served(folder):
            addresses = addresses_of(folder)
            require("pyarrow", "Reading from a data server")
            from adamas.data.shards.flight.store import opened

            self._source = str(addresses[0]) if len(addresses) == 1 else [*map(str, addresses)]
            authority = None if ca is None else as_path(ca, "a certificate").absolute()
            self._options = {"ca": authority, "patience": patience}
            self._store = opened(addresses, token, authority, patience)
        elif (token, ca, patience) != (None, None, None):
            raise AdamasError(
                "token, ca and patience are for a server's address, such as grpc://HOST:PORT/NAME."
            )
        else:
            path = as_path(folder, "a folder of shards").absolute()
            self._source, self._store = str(path), read(path)

    def __len__(self) -> int:
        return self._store.rows

    @property
    def shape(self) -> Any:
        """That of a row of x, or a list or a dictionary of them."""
        return mapped(self._store.like.x, lambda array: array.shape[1:])

    @property
    def labels(self) -> list[Any] | None:
        return None if self._store.preprocessing.labels is None else list(self._store.preprocessing.labels)

    @property
    def pipeline(self) -> "Pipeline | None":
        return self._store.preprocessing.pipeline

    @strict
    def batches(
        self,
        batch_size: int = 32,
        *,
        shuffle: bool = True,
        seed: int = 0,
        epoch: int = 0,
        rank: int = 0,
        ranks: int = 1,
    ) -> Iterator[tuple[Any, ...]]:
        """Every row once, as `(x, y)` or `(x, y, weights)`, in the order that `fit` reads them.

        With `ranks`, the batches are dealt in turn to that many readers, and these are those of `rank`.
        """
        size, key = whole("batch_size", batch_size), (whole("seed", seed, 0), whole("epoch", epoch, 0))
        if (rank := whole("rank", rank, 0)) >= (ranks := whole("ranks", ranks)):
            raise AdamasError(f"rank must be below ranks, which is {ranks}, but is {rank}.")
        store = self._store
        share = Share(min(size, store.rows) * ranks, rank, ranks)
        is_shuffled = flag("shuffle", shuffle)
        return _cut(store.shuffled(*key, share=share) if is_shuffled else store.in_turn(share=share), size)

    def __repr__(self) -> str:
        return f"Shards({self._source!r})"

    def __copy__(self) -> "Shards":
        """Shards never change, and a copy that was made by pickling would lack the token."""
        return self

    def __deepcopy__(self, _: object) -> "Shards":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Shards, **self._options), (self._source,)


def holding(store: Store) -> Shards:
    """Shards that are in no folder."""
    shards = Shards.__new__(Shards)
    shards._source, shards._options, shards._store = "temporary", {}, store
    return shards


def _cut(parts: Iterator[Batch], size: int) -> Iterator[tuple[Any, ...]]:
    for part in batches.in_multiples(parts, size):
        starts = range(0, len(part), size)
        if all(isinstance(own, np.ndarray) for own in part.as_tuple()):  # Python's time counts here.
            yield from zip(*([own[at : at + size] for at in starts] for own in part.as_tuple()), strict=True)
        else:
            yield from (part[at : at + size].as_tuple() for at in starts)
