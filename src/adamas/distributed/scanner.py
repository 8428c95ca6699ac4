"""Scanning files that are shared out among ranks: each scans its own rows, and the answers are merged."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

import polars as pl

from adamas.data.pipeline.core import PipelineCore
from adamas.data.scanner import TableScanner, sample_rows
from adamas.data.summary import Summary
from adamas.data.tables.table import Table
from adamas.distributed import pipelines, tables
from adamas.distributed.division import Division
from adamas.distributed.portion import Portion, rows_before
from adamas.process_group import ProcessGroup


class SharedScanner(TableScanner):
    """Every rank must make the same calls in the same order, and gets the same answers."""

    def __init__(self, division: Division) -> None:
        self._division, self._group = division, division.ranks

    def is_images(self, sources: Sequence[Any]) -> bool:
        return self._group.on_first("looking at files", partial(super().is_images, sources))

    def open_table(self, sources: Sequence[Any], options: Mapping[str, Any]) -> Table:
        return tables.read_share(sources, self._division, **options)

    def open_table_or_images(self, sources: Sequence[Any], options: Mapping[str, Any]) -> Table:
        return pipelines.read_share(sources, self._division, options)

    def open_for_pipeline(
        self, pipeline: PipelineCore, sources: Sequence[Any], options: Mapping[str, Any]
    ) -> Table:
        return pipelines.training_rows(pipeline, sources, options, self._division)

    def summarize(self, table: pl.LazyFrame, *, find_repeats: bool = True) -> Summary:
        return pipelines.summarize(table, self._group, find_repeats=find_repeats)

    def distinct_values(self, column: Table) -> list[Any]:
        by_rank = self._group.on_each("reading labels", partial(super().distinct_values, column))
        return list(dict.fromkeys(chain.from_iterable(by_rank)))

    def locate(self, table: Table, condition: pl.Expr) -> str | None:
        by_rank = self._group.on_each("finding a row", partial(super().locate, table, condition))
        return next(filter(None, by_rank), None)

    def sample(self, table: Table, share: float) -> pl.DataFrame:
        first_row = rows_before(table, self._group)
        return pl.concat(self._group.on_each("sampling rows", partial(sample_rows, table, share, first_row)))

    def probe_images(self, images: pl.LazyFrame) -> tuple[tuple[int, int], bool]:
        paths = pl.concat(self._group.gather("choosing the images' size", images.select("path").collect()))
        return self._group.on_first("looking at images", partial(super().probe_images, paths.lazy()))


class FilteredPortion(Portion):
    """The rows that a filter has `kept` of a rank's share, whose errors still count all the rows."""

    def __init__(
        self, share: Table, kept: Table, index_in_share: Callable[[int], int], group: ProcessGroup
    ) -> None:
        super().__init__(kept, group, rows_before(share, group))
        self._index_in_share = index_in_share

    def number_of(self, row: int) -> int:
        return super().number_of(self._index_in_share(row))
