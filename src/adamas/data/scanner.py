"""Opening files and answering questions about their rows, for code that must not care who holds the rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from adamas.data.images.decoding import probe
from adamas.data.images.folders import is_images
from adamas.data.pipeline import reading
from adamas.data.pipeline.core import PipelineCore
from adamas.data.summary import Summary, summarize
from adamas.data.tables.reader import open_table
from adamas.data.tables.table import Table, frames


class TableScanner:
    """The scanner of one process, which holds every row.

    With `distributed.scanner.SharedScanner`, a table that was opened holds only a share of the rows, but
    every answer is still about all of them. So a caller may filter such a table, but must not collect it.
    """

    def is_images(self, sources: Sequence[Any]) -> bool:
        return is_images(sources)

    def open_table(self, sources: Sequence[Any], options: Mapping[str, Any]) -> Table:
        return open_table(sources, **options)

    def open_table_or_images(self, sources: Sequence[Any], options: Mapping[str, Any]) -> Table:
        return reading.open_table(sources, options)

    def open_for_pipeline(
        self, pipeline: PipelineCore, sources: Sequence[Any], options: Mapping[str, Any]
    ) -> Table:
        """Open the columns that a fitted pipeline needs for training, with the types that it expects."""
        return pipeline.bind_for_training(sources, None, options).table

    def summarize(self, table: pl.LazyFrame, *, find_repeats: bool = True) -> Summary:
        return summarize(table, find_repeats=find_repeats)

    def distinct_values(self, column: Table) -> list[Any]:
        """Return the values of a table's only column, but for null, in the order of their first rows."""
        values: dict[Any, None] = {}
        for frame in frames(column):
            values |= dict.fromkeys(frame.to_series().drop_nulls().unique(maintain_order=True))
        return list(values)

    def locate(self, table: Table, condition: pl.Expr) -> str | None:
        """Return the file and the line of the first row that meets the condition, if any does."""
        rows = table.select(pl.arg_where(condition).head(1)).collect()
        return table.place(rows.item()) if rows.height else None

    def sample(self, table: Table, share: float) -> pl.DataFrame:
        """Return a random share of the rows, the same at every call."""
        return sample_rows(table, share, first_row=0)

    def probe_images(self, images: pl.LazyFrame) -> tuple[tuple[int, int], bool]:
        """Return the usual height and width of the images in the column `path`, and whether all are grey."""
        return probe(images.select("path").collect()["path"].to_list())


LOCAL = TableScanner()


def sample_rows(table: Table, share: float, first_row: int) -> pl.DataFrame:
    """Sample a run of rows that starts at `first_row`. Whether a row is taken depends only on its index."""
    random = np.random.Generator(np.random.PCG64(0).advance(first_row))
    samples = [frame.filter(random.random(frame.height) < share) for frame in frames(table)]
    return pl.concat(samples) if samples else pl.DataFrame(schema=table.collect_schema())
