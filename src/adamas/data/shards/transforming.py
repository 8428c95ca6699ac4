"""From a table's rows, through its fitted pipeline, to shards."""

from collections.abc import Callable, Iterator
from pathlib import Path

import polars as pl

from adamas.data.batches import Batch
from adamas.data.pipeline import feeding
from adamas.data.pipeline.pipeline import Pipeline
from adamas.data.pipeline.rows import Pass
from adamas.data.prefetch import Prefetch
from adamas.data.preprocessing import Preprocessing
from adamas.data.shards.folder import spooled
from adamas.data.shards.store import Store
from adamas.data.shards.writing import write
from adamas.distributed.portion import Portion
from adamas.distributed.shard_exchange import pooled


class _Transformation:
    """Of one rank's portion."""

    def __init__(self, rows: Portion, pipeline: Pipeline) -> None:
        self._rows, self._whole = rows, Pass()
        self._table, self._flow = pipeline._bound(rows.table, feeding.for_training)
        self.arrays = feeding.arrays_in_a_batch(self._flow)

    def batches(self, check: Callable[[Batch], object] = lambda _: None) -> Iterator[Batch]:
        with self._rows.numbering():
            for batch in feeding.noted_batches(self._flow, self._table, self._whole):
                check(batch)
                yield batch

    def warn(self) -> None:
        """Once, of all ranks' rows."""
        ranks, whole = self._rows.ranks, self._whole
        for theirs in ranks.gather("counting what to warn of", whole.notes())[1:]:
            whole.add_notes(theirs)
        if ranks.rank == 0:
            whole.warn()


def write_table(rows: Portion, pipeline: Pipeline, folder: Path, overwrite: bool) -> None:
    """Every rank passes its portion."""
    own = _Transformation(rows, pipeline)
    with Prefetch(own.batches()) as parts:
        write(parts, Preprocessing.of(pipeline), folder, overwrite, rows.ranks, own.warn)


def temporary(table: pl.LazyFrame, pipeline: Pipeline) -> Store:
    return spooled(pipeline._batches(table), Preprocessing.of(pipeline))


def temporary_together(rows: Portion, pipeline: Pipeline, check: Callable[[Batch], object]) -> Store:
    """Every rank transforms and checks its portion of a table, and gets all of the rows."""
    own = _Transformation(rows, pipeline)
    return pooled(own.batches(check), own.arrays, Preprocessing.of(pipeline), rows.ranks, own.warn)
