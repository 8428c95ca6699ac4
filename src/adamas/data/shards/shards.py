"""`Shards`, the public handle of a folder of shards or of a data server."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, final

import numpy as np

from adamas.arguments import flag, strict, whole_number
from adamas.data.batch_share import BatchShare
from adamas.data.batches import Batch, in_multiples, map_arrays
from adamas.data.shards.flight.addresses import is_served, parse_addresses
from adamas.data.shards.folder import open_folder
from adamas.data.shards.store import MappedStore, ShardStore
from adamas.destinations import as_path
from adamas.errors import AdamasError
from adamas.extras import require

if TYPE_CHECKING:
    from adamas.data.pipeline.pipeline import Pipeline


@final
@strict
class Shards:
    """The rows that `prepare` wrote, mapped from their folder or streamed from `adamas serve`.

    Pass it to `fit`, `evaluate` or `predict` in place of arrays. `len(shards)` is the number of rows.

    Args:
        folder: The folder, a server's address such as "grpc://HOST:PORT/NAME", or a list of the addresses of
            servers that have copies of the same shards.
        token: The server's token. The default is the variable ADAMAS_TOKEN. A pickle leaves the token out, so
            other processes need that variable.
        ca: The PEM file of the certificate that signed the server's, for a "grpc+tls://" address.
        patience: The seconds to wait for a server that does not answer. The default is 10 at first, and 120
            once a server has answered.

    Example:
        >>> _ = ad.data.prepare([(np.zeros((100, 3)), np.ones(100))], "rows")
        >>> shards = ad.data.Shards("rows")
        >>> len(shards), shards.shape
        (100, (3,))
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
        self._store: ShardStore
        self._options: dict[str, Any] = {}
        if is_served(folder):
            addresses = parse_addresses(folder)
            require("pyarrow", "Reading from a data server")
            from adamas.data.shards.flight.store import connect

            self._source = str(addresses[0]) if len(addresses) == 1 else [*map(str, addresses)]
            authority = None if ca is None else as_path(ca, "a certificate").absolute()
            self._options = {"ca": authority, "patience": patience}
            self._store = connect(addresses, token, authority, patience)
        elif (token, ca, patience) != (None, None, None):
            raise AdamasError(
                "token, ca and patience are for a server's address, such as grpc://HOST:PORT/NAME."
            )
        else:
            path = as_path(folder, "a folder of shards").absolute()
            self._source = str(path)
            self._store = open_folder(path)

    def __len__(self) -> int:
        return self._store.rows

    @property
    def shape(self) -> Any:
        """The shape of one row of x. For several inputs, it is a list or a dictionary of shapes."""
        return map_arrays(self._store.first_row.x, lambda array: array.shape[1:])

    @property
    def labels(self) -> list[Any] | None:
        """The classes that the numbers in y stand for, or None if the shards have no labels."""
        labels = self._store.preprocessing.labels
        return None if labels is None else list(labels)

    @property
    def pipeline(self) -> "Pipeline | None":
        """The fitted pipeline that made the rows, or None if they were written from batches."""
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
        """Read every row once, in the order that `fit` reads them.

        Args:
            batch_size: The rows in each batch but the last.
            shuffle: Whether to shuffle the rows.
            seed: The seed of the shuffle.
            epoch: The number of the epoch. Each epoch has another order.
            rank: Which of the `ranks` readers this is, from 0.
            ranks: The number of readers, to which the batches are dealt in turn.

        Returns:
            An iterator of `(x, y)`, or of `(x, y, weights)` if the rows have sample weights.

        Example:
            >>> shards = ad.data.prepare([(np.zeros((100, 3)), np.ones(100))], "zeros")
            >>> [x.shape for x, y in shards.batches(64)]
            [(64, 3), (36, 3)]
        """
        batch_size = whole_number("batch_size", batch_size)
        seed, epoch = whole_number("seed", seed, 0), whole_number("epoch", epoch, 0)
        rank, ranks = whole_number("rank", rank, 0), whole_number("ranks", ranks)
        if rank >= ranks:
            raise AdamasError(f"rank must be below ranks, which is {ranks}, but is {rank}.")
        share = BatchShare(min(batch_size, len(self)) * ranks, rank, ranks)
        if flag("shuffle", shuffle):
            return _cut_into_tuples(self._store.shuffled(seed, epoch, share=share), batch_size)
        return _cut_into_tuples(self._store.in_order(share=share), batch_size)

    def __repr__(self) -> str:
        return f"Shards({self._source!r})"

    # Shards never change, and a copy that was made by pickling would lack the token.
    def __copy__(self) -> "Shards":
        return self

    def __deepcopy__(self, _: object) -> "Shards":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Shards, **self._options), (self._source,)


def from_store(store: MappedStore) -> Shards:
    """Wrap temporary shards, which are in no folder."""
    shards = Shards.__new__(Shards)
    shards._source = "temporary"
    shards._options = {}
    shards._store = store
    return shards


def _cut_into_tuples(windows: Iterator[Batch], size: int) -> Iterator[tuple[Any, ...]]:
    for window in in_multiples(windows, size):
        starts, parts = range(0, len(window), size), window.as_tuple()
        if all(isinstance(part, np.ndarray) for part in parts):  # Slicing a Batch each time is much slower.
            yield from zip(*([part[start : start + size] for start in starts] for part in parts), strict=True)
        else:
            yield from (window[start : start + size].as_tuple() for start in starts)
