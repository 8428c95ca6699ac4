"""A pipeline on ranks that each have a portion of the rows. One process is the case of one rank."""

import functools
import operator
import zlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import polars as pl

from adamas.data.division import UNDIVIDED, Division
from adamas.data.frames import explained, frames
from adamas.data.pipeline import feeding, tables
from adamas.data.pipeline.fitting import Statistics
from adamas.data.pipeline.steps.sequences import Window
from adamas.data.portion import Portion
from adamas.errors import AdamasError
from adamas.ranks.apart import on_each, on_first
from adamas.ranks.group import Ranks

if TYPE_CHECKING:
    from adamas.data.pipeline.pipeline import Pipeline


def division_for(pipeline: "Pipeline", source: object, ranks: Ranks) -> Division:
    """A window takes in earlier rows, which may be in any earlier file, so one rank must read them all."""
    if not tables.is_files(source):
        raise AdamasError(
            "distributed=True shares files out among the ranks, so it takes paths, globs or folders, not a "
            f"{type(source).__name__}. Save the rows as several files, or leave it out on one rank alone."
        )
    names = [str(name) for name in (source if isinstance(source, list | tuple) else [source])]
    return _division(pipeline, {"files": repr(names)}, ranks)


def _division(pipeline: "Pipeline", table: Mapping[str, str], ranks: Ranks) -> Division:
    ranks.agree("opening a table", {**table, "pipelines": f"sha256 {pipeline._signature()}"})
    return Division(ranks, is_whole=any(isinstance(step, Window) for step in pipeline._declared.steps))


def training_rows(
    pipeline: "Pipeline", source: object, options: Mapping[str, Any] | None, division: Division
) -> pl.LazyFrame:
    """This rank's, read with the types that a fitted pipeline needs."""
    return pipeline._bound(source, feeding.for_training, None, options, division)[0]


def portion_of(pipeline: "Pipeline", source: object, ranks: Ranks) -> Portion:
    """Of files, this rank reads only its own. Any other table it goes through, to compare it with theirs."""
    if ranks.count == 1:
        return Portion(training_rows(pipeline, source, None, UNDIVIDED))
    if tables.is_files(source):
        return Portion(training_rows(pipeline, source, None, division_for(pipeline, source, ranks)), ranks)
    table = training_rows(pipeline, source, None, UNDIVIDED)
    names = list(pipeline._needed(feeding.for_training))
    count, checksum = on_each(ranks, "comparing tables", lambda: _summary(table, names))[ranks.rank]
    found = {
        "tables' numbers of rows": f"{count:,}",
        "tables' rows, or the order of those": f"sha256 {checksum}",
    }
    own = _division(pipeline, found, ranks).of_rows(count)
    return Portion(table.slice(own.start, len(own)), ranks, own.start)


def _summary(table: pl.LazyFrame, names: list[str]) -> tuple[int, int]:
    count = checksum = 0
    for frame in frames(table, columns=names):
        with explained("read the table"):
            count, checksum = count + frame.height, zlib.crc32(frame.hash_rows().to_numpy().data, checksum)
    return count, checksum


def fitted(pipeline: "Pipeline", rows: Portion) -> "Pipeline":
    """Afresh. Rank 0 learns for all, so that they agree to the bit."""

    def measure() -> Statistics:
        with rows.numbering():
            return so_far.measure(rows.table)

    def learn() -> "Pipeline":
        return so_far.fit(functools.reduce(operator.add, measured))

    so_far = pipeline._with(None)
    while not so_far.is_fitted:
        measured = on_each(rows.ranks, "measuring rows", measure)
        so_far = on_first(rows.ranks, "fitting a pipeline's steps", learn)
    return so_far
