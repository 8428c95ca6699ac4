"""Summarizing a table and fitting a pipeline on ranks that each have a portion of the rows.

Each rank measures its own rows, and the statistics are gathered and added in rank order. Every rank must
call these functions together, and all get the same result.
"""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import polars as pl

from adamas.data import summary
from adamas.data.forks import check_polars_usable
from adamas.data.images.folders import is_images, read_images
from adamas.data.pipeline import fitting
from adamas.data.pipeline.chunk import RowWarnings
from adamas.data.pipeline.columns import source_types
from adamas.data.pipeline.core import PipelineCore
from adamas.data.pipeline.plan import Learned, Plan
from adamas.data.pipeline.reading import Options, is_files, open_table
from adamas.data.pipeline.steps.sequences import Window
from adamas.data.tables.table import Table
from adamas.distributed import tables
from adamas.distributed.division import Division
from adamas.distributed.portion import Portion
from adamas.distributed.row_runs import rows_of_rank
from adamas.distributed.world import world
from adamas.errors import AdamasError
from adamas.process_group import ProcessGroup


def summarize(table: pl.LazyFrame, ranks: ProcessGroup, *, find_repeats: bool = True) -> summary.Summary:
    """Summarize all ranks' rows. Only means, and `frequent` past its limit, depend on how they are shared."""
    parts = ranks.on_each("summarising rows", lambda: summary.summarize(table, find_repeats=find_repeats))
    return reduce(operator.add, parts)


def fit_on_files(core: PipelineCore, source: object) -> PipelineCore:
    """Fit a pipeline on files that all the ranks of the job share out among themselves."""
    ranks = world()
    with ranks.together("fitting a pipeline"):
        return fit(core, Portion(read_share(source, division_for(core, source, ranks)), ranks))


def fit(core: PipelineCore, rows: Portion) -> PipelineCore:
    """Do what `PipelineCore.fit` does, for the rows of all ranks."""
    table = open_table(rows.table)
    return core.with_plan(_fit_plan(core.plan_for(table), table, rows), table.conventions)


def refit(core: PipelineCore, rows: Portion) -> PipelineCore:
    """Do what `PipelineCore.refit` does, for the rows of all ranks."""
    bound = core.bind_for_training(rows.table)
    plan = _fit_plan(fitting.without_statistics(bound.plan), bound.table, rows, bound.plan.learned)
    return core.with_learned(plan.learned)


def _fit_plan(plan: Plan, table: Table, rows: Portion, fallback: Learned | None = None) -> Plan:
    def measure() -> fitting.Statistics:
        with rows.numbering():
            return fitting.measure(plan, table)

    def learn() -> Learned:
        return fitting.learn(plan, reduce(operator.add, parts), fallback).learned

    while not plan.is_fitted:
        parts = rows.ranks.on_each("measuring rows", measure)
        # Rank 0 learns for all, so that they agree to the bit.
        plan = plan.with_learned(rows.ranks.on_first("fitting a pipeline's steps", learn))
    return plan


def emit_warnings(warnings: RowWarnings, ranks: ProcessGroup) -> None:
    """Emit the warnings about all ranks' rows once, on rank 0."""
    total = RowWarnings()
    for part in ranks.gather("counting what to warn of", warnings):
        total.merge(part)
    if ranks.rank == 0:
        total.emit()


def division_for(core: PipelineCore, source: object, ranks: ProcessGroup) -> Division:
    """Return how to share out the files of a call with `distributed=True`, which refuses anything else."""
    if not is_files(source):
        raise AdamasError(
            "distributed=True shares files out among the ranks, so it takes paths, globs or folders, not a "
            f"{type(source).__name__}. Save the rows as several files, or leave it out on one rank alone."
        )
    return _agreed_division(core, source, ranks)


def _agreed_division(core: PipelineCore, source: object, ranks: ProcessGroup) -> Division:
    files = repr([str(entry) for entry in _entries(source)]) if is_files(source) else "a table in memory"
    ranks.agree("opening a table", {"files": files, "pipelines": f"sha256 {core.digest()}"})
    # A window takes in earlier rows, which may be in any earlier file, so one rank must read them all.
    return Division(ranks, first_takes_all=any(isinstance(step, Window) for step in core.spec.steps))


def _entries(source: object) -> Sequence[object]:
    return source if isinstance(source, list | tuple) else [source]


def read_share(paths: Any, division: Division, options: Options | None = None) -> Table:
    """Return this rank's rows of what `reading.read_files` gives."""
    check_polars_usable()
    if not division.ranks.on_first("looking at files", lambda: is_images(paths)):
        return tables.read_share(paths, division, **(options or {}))
    listing = division.ranks.on_first("listing images", lambda: read_images(paths).collect())
    rows = division.of_rows(listing.height)
    return Table.of(listing[rows.start : rows.stop].lazy())


def training_rows(core: PipelineCore, source: object, options: Options | None, division: Division) -> Table:
    """Return this rank's share of files, or all of any other table, read as a fitted pipeline needs it."""
    outputs = core.plan.training_outputs()
    return core.bind(source, outputs, None, options, lambda paths, o: read_share(paths, division, o)).table


def portion_of(core: PipelineCore, source: object, ranks: ProcessGroup) -> Portion:
    """Return this rank's training rows.

    Of files, a rank reads only its own. Any other table it reads whole, to compare it with the other ranks'.
    """
    if ranks.count == 1:
        return Portion(core.bind_for_training(source).table, ranks)
    division = _agreed_division(core, source, ranks)
    table = training_rows(core, source, None, division)
    if is_files(source):
        return Portion(table, ranks)
    is_query = any(isinstance(entry, pl.LazyFrame) for entry in _entries(source))
    return rows_of_rank(table, list(source_types(core.plan.training_outputs())), division, is_query=is_query)
