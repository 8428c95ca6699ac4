"""Leaving out the rows that have no target, while errors keep the row numbers of the files."""

import logging
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from adamas.data.images.folders import is_images
from adamas.data.pipeline.messages import listed
from adamas.data.pipeline.pipeline import Pipeline, core_of
from adamas.data.scanner import LOCAL, TableScanner
from adamas.data.shards.folder import is_shards
from adamas.data.summary import Summary
from adamas.data.tables.table import Table
from adamas.errors import AdamasError, DataWarning

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class LabelledRows:
    all_rows: Table
    has_target: pl.Expr | None = None
    """The condition that selects the rows, or None if every row has a target."""

    @property
    def table(self) -> Table:
        return self.all_rows if self.has_target is None else self.all_rows.where(self.has_target)

    def original_row(self, row: int) -> int:
        """Map a row's index in `table` to its index in `all_rows`."""
        if self.has_target is None:
            return row
        return int(self.all_rows.select(pl.arg_where(self.has_target)).collect().item(row, 0))


def labelled_rows(table: Table, target: str, summary: Summary) -> LabelledRows:
    """Select the rows that have a target, given a summary that includes it."""
    missing = summary.columns[target].missing
    if not missing:
        return LabelledRows(table)
    _logger.info(f"Leaving out {missing:,} {'row' if missing == 1 else 'rows'} with no value for {target!r}.")
    values = pl.col(target).fill_nan(None) if table.collect_schema()[target].is_float() else pl.col(target)
    return LabelledRows(table, values.is_not_null())


def read_for_pipeline(
    sources: Sequence[Any], pipeline: Pipeline, options: Mapping[str, Any], scanner: TableScanner = LOCAL
) -> LabelledRows:
    """Read the columns that a fitted pipeline needs, of the rows with a target. For any other, read all."""
    if not pipeline.is_fitted:
        return LabelledRows(scanner.open_table_or_images(sources, options))
    check_headerless_columns(sources, pipeline, options, scanner)
    core = core_of(pipeline)
    table = scanner.open_for_pipeline(core, list(sources), options)
    target = core.spec.target.columns[0]
    if target not in table.collect_schema():
        return LabelledRows(table)
    return labelled_rows(table, target, scanner.summarize(table.only([target]), find_repeats=False))


def check_headerless_columns(
    sources: Sequence[Any], pipeline: Pipeline, options: Mapping[str, Any], scanner: TableScanner = LOCAL
) -> None:
    """Refuse a headerless table with more or fewer columns than in training, as their places may differ."""
    core = core_of(pipeline)
    known = core.training_columns
    if _count_unnamed(known) < len(known) or is_images(sources) or any(map(is_shards, sources)):
        return
    # Only the layout is wanted here. The cells are checked, and any warning given, when the rows are read.
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        table = scanner.open_table(sources, {**options, "conventions": core.conventions, "unused": known})
        count = _count_unnamed(table.collect_schema().names())
    without_target = len(known) - 1 if known[-1] in core.spec.target.columns else len(known)
    if count not in (0, len(known), without_target) and "names" not in options:
        raise AdamasError(
            f"The model's table had {len(known)} columns and no header, but this one has {count}, so their "
            f"places may differ. Say which they are with --names, from {listed(known, 4)}."
        )


def _count_unnamed(names: Sequence[str]) -> int:
    return sum(name == f"column_{position}" for position, name in enumerate(names, 1))
