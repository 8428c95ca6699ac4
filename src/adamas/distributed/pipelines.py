"""A pipeline on ranks that each have a portion of the rows. One process is the case of one rank."""

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import polars as pl

from adamas.data.pipeline import feeding, tables
from adamas.data.pipeline.fitting import Statistics
from adamas.data.pipeline.steps.sequences import Window
from adamas.distributed.division import UNDIVIDED, Division
from adamas.distributed.portion import Portion
from adamas.distributed.row_runs import own_run
from adamas.errors import AdamasError
from adamas.process_group import ProcessGroup

if TYPE_CHECKING:
    from adamas.data.pipeline.pipeline import Pipeline


def division_for(pipeline: "Pipeline", source: object, ranks: ProcessGroup) -> Division:
    if not tables.is_files(source):
        raise AdamasError(
            "distributed=True shares files out among the ranks, so it takes paths, globs or folders, not a "
            f"{type(source).__name__}. Save the rows as several files, or leave it out on one rank alone."
        )
    return _division(pipeline, source, ranks)


def _division(pipeline: "Pipeline", source: object, ranks: ProcessGroup) -> Division:
    """A window takes in earlier rows, which may be in any earlier file, so one rank must read them all."""
    files = repr([*map(str, _entries(source))]) if tables.is_files(source) else "a table in memory"
    ranks.agree("opening a table", {"files": files, "pipelines": f"sha256 {pipeline._signature()}"})
    return Division(ranks, is_whole=any(isinstance(step, Window) for step in pipeline._declared.steps))


def _entries(source: object) -> Sequence[object]:
    return source if isinstance(source, list | tuple) else [source]


def training_rows(
    pipeline: "Pipeline", source: object, options: Mapping[str, Any] | None, division: Division
) -> pl.LazyFrame:
    """This rank's, read with the types that a fitted pipeline needs."""
    return pipeline._bound(source, feeding.for_training, None, options, division)[0]


def portion_of(pipeline: "Pipeline", source: object, ranks: ProcessGroup) -> Portion:
    """Of files, this rank reads only its own. Any other table it goes through, to compare it with theirs."""
    division = UNDIVIDED if ranks.count == 1 else _division(pipeline, source, ranks)
    if ranks.count == 1 or tables.is_files(source):
        return Portion(training_rows(pipeline, source, None, division), ranks)
    table, names = training_rows(pipeline, source, None, UNDIVIDED), [*pipeline._needed(feeding.for_training)]
    is_query = any(isinstance(entry, pl.LazyFrame) for entry in _entries(source))
    return own_run(table, names, division, is_query=is_query)


def fitted(pipeline: "Pipeline", rows: Portion) -> "Pipeline":
    """Afresh. Rank 0 learns for all, so that they agree to the bit."""

    def measure() -> Statistics:
        with rows.numbering():
            return so_far.measure(rows.table)

    def learn() -> "Pipeline":
        return so_far.fit(functools.reduce(operator.add, measured))

    so_far = pipeline._with(None)
    while not so_far.is_fitted:
        measured = rows.ranks.on_each("measuring rows", measure)
        so_far = rows.ranks.on_first("fitting a pipeline's steps", learn)
    return so_far
