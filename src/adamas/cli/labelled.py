"""The rows of a table that have a target, for training or for a pipeline that is fitted already."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import polars as pl

from adamas import data
from adamas.cli.terminal import tell
from adamas.data.frames import frames
from adamas.data.images import is_images
from adamas.data.pipeline.feeding import for_training
from adamas.data.pipeline.rows import listed
from adamas.data.shards.folder import is_shards
from adamas.errors import AdamasError, DataWarning


class Labelled:
    def __init__(self, table: pl.LazyFrame, target: str | None = None) -> None:
        self.table = table
        self._gaps: pl.LazyFrame | None = None
        if target is None:
            return
        values = (
            pl.col(target).fill_nan(None) if table.collect_schema()[target].is_float() else pl.col(target)
        )
        if count := sum(frame.to_series().null_count() for frame in frames(table.select(values))):
            tell(f"Leaving out {count:,} row{'s' * (count > 1)} with no value for {target!r}.")
            self.table, self._gaps = table.filter(values.is_not_null()), table.select(values.is_null())

    @contextmanager
    def numbering(self) -> Iterator[None]:
        """An error's row gets its number in the files, where the rows with no target count too."""
        try:
            yield
        except AdamasError as error:
            if self._gaps is None or not (found := re.match(r"Row ([\d,]*\d)", str(error))):
                raise
            kept = self._gaps.select(pl.arg_where(~pl.first())).collect().to_series()
            raise AdamasError(
                f"Row {kept[int(found[1].replace(',', ''))]}{str(error)[found.end() :]}"
            ) from None


def further_rows(sources: Sequence[str], pipeline: data.Pipeline, reading: dict[str, Any]) -> Labelled:
    check_places(sources, pipeline, reading)
    table, flow = pipeline._bound(list(sources), for_training, None, reading)
    target = flow.declared.aim.target[0]
    return Labelled(table, target if target in table.collect_schema() else None)


def check_places(sources: Sequence[str], pipeline: data.Pipeline, reading: dict[str, Any]) -> None:
    """Columns with no header are known only by their places, which a column more or less would shift."""
    known = list(pipeline._fitted().schema)
    if _unnamed(known) < len(known) or is_images(sources) or any(map(is_shards, sources)):
        return
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)  # They come again when the rows are read.
        given = _unnamed(data.read_table(sources, **reading).collect_schema().names())
    without_target = len(known) - (known[-1] in pipeline._declared.aim.target)
    if given not in (0, len(known), without_target) and "names" not in reading:
        raise AdamasError(
            f"The model's table had {len(known)} columns and no header, but this one has {given}, so their "
            f"places may differ. Say which they are with --names, from {listed(known, 4)}."
        )


def _unnamed(names: Sequence[str]) -> int:
    return sum(name == f"column_{place}" for place, name in enumerate(names, 1))
