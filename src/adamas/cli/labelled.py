"""The rows of a table that have a target, for training or for a pipeline that is fitted already."""

import warnings
from collections.abc import Sequence
from typing import Any

import polars as pl

from adamas import data
from adamas.cli.terminal import tell
from adamas.data.images import is_images
from adamas.data.pipeline import facts
from adamas.data.pipeline.rows import listed
from adamas.data.shards.folder import is_shards
from adamas.data.tables.frames import frames
from adamas.data.tables.reader import read_own
from adamas.distributed import pipelines
from adamas.distributed.division import UNDIVIDED, Division
from adamas.distributed.portion import Portion
from adamas.errors import AdamasError, DataWarning
from adamas.process_group import SINGLE_PROCESS, ProcessGroup


class Labelled(Portion):
    def __init__(
        self, table: pl.LazyFrame, target: str | None = None, ranks: ProcessGroup = SINGLE_PROCESS
    ) -> None:
        super().__init__(table, ranks)
        self._gaps: pl.LazyFrame | None = None
        if target is None:
            return
        values = (
            pl.col(target).fill_nan(None) if table.collect_schema()[target].is_float() else pl.col(target)
        )

        def count_own() -> int:
            return sum(frame.to_series().null_count() for frame in frames(table.select(values)))

        if count := sum(counts := ranks.on_each("counting targets", count_own)):
            tell(f"Leaving out {count:,} row{'s' * (count > 1)} with no value for {target!r}.")
        if counts[ranks.rank]:
            self.table, self._gaps = table.filter(values.is_not_null()), table.select(values.is_null())

    def number_of(self, row: int) -> int:
        """The rows with no target count too."""
        if self._gaps is not None:
            row = self._gaps.select(pl.arg_where(~pl.first())).collect().item(row, 0)
        return super().number_of(row)


def further_rows(
    sources: Sequence[str], pipeline: data.Pipeline, reading: dict[str, Any], division: Division = UNDIVIDED
) -> Labelled:
    check_places(sources, pipeline, reading, division)
    table = pipelines.training_rows(pipeline, list(sources), reading, division)
    target = facts.targets(pipeline)[0]
    return Labelled(table, target if target in table.collect_schema() else None, division.ranks)


def check_places(
    sources: Sequence[str], pipeline: data.Pipeline, reading: dict[str, Any], division: Division = UNDIVIDED
) -> None:
    """Columns with no header are known only by their places, which a column more or less would shift."""
    known = facts.given_columns(pipeline)
    if _unnamed(known) < len(known) or is_images(sources) or any(map(is_shards, sources)):
        return
    # Only the layout is wanted here. The cells are checked when the rows are read.
    options: dict[str, Any] = reading | {"conventions": pipeline._conventions, "unused": known}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)  # They come again when the rows are read.
        given = _unnamed(read_own(sources, division, **options).collect_schema().names())
    without_target = len(known) - (known[-1] in facts.targets(pipeline))
    if given not in (0, len(known), without_target) and "names" not in reading:
        raise AdamasError(
            f"The model's table had {len(known)} columns and no header, but this one has {given}, so their "
            f"places may differ. Say which they are with --names, from {listed(known, 4)}."
        )


def _unnamed(names: Sequence[str]) -> int:
    return sum(name == f"column_{place}" for place, name in enumerate(names, 1))
