"""From a table's rows, through its fitted pipeline, to shards."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from adamas.data.batches import Batch
from adamas.data.legend import Legend
from adamas.data.pipeline import feeding
from adamas.data.pipeline.pipeline import Pipeline
from adamas.data.pipeline.rows import Pass
from adamas.data.portion import Portion
from adamas.data.prefetch import Prefetch
from adamas.data.shards.folder import spooled
from adamas.data.shards.store import Store
from adamas.data.shards.writing import write


def write_table(rows: Portion, pipeline: Pipeline, folder: Path, overwrite: bool) -> None:
    """Every rank passes its portion."""
    table, flow = pipeline._bound(rows.table, feeding.for_training)
    ranks, whole = rows.ranks, Pass()

    def transformed() -> Iterator[Batch]:
        with rows.numbering():
            yield from feeding.noted_batches(flow, table, whole)

    def warn() -> None:
        for theirs in ranks.gather("counting what to warn of", whole.notes())[1:]:
            whole.add_notes(theirs)
        if ranks.rank == 0:
            whole.warn()

    with Prefetch(transformed()) as parts:
        write(parts, Legend.of(pipeline), folder, overwrite, ranks, warn)


def temporary(table: pl.LazyFrame, pipeline: Pipeline) -> Store:
    return spooled(pipeline._batches(table), Legend.of(pipeline))
