"""A fitted pipeline's arrays for a table: to train on, or to predict from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from adamas.data.batches import Array, Arrays, Batch
from adamas.data.pipeline import kinds
from adamas.data.pipeline.assembly import Assembly
from adamas.data.pipeline.flow import ONLY, Flow
from adamas.data.pipeline.plan import Column
from adamas.data.pipeline.rows import Pass
from adamas.data.pipeline.running import Run
from adamas.errors import AdamasError


@dataclass(frozen=True)
class Questions:
    given: pl.DataFrame
    """Rows of the table."""
    places: Array
    """Those of them that can be answered."""
    x: Arrays | None


def for_prediction(flow: Flow) -> list[Column]:
    features = [column for columns in flow.features().values() for column in columns.values()]
    return features + flow.filters_for(features)


def for_training(flow: Flow) -> list[Column]:
    if not flow.targets.y:
        raise AdamasError("The pipeline has no target. Name that column with Pipeline(..., target=).")
    return for_prediction(flow) + flow.answers() + flow.plan.filters


def _ported(arrays: dict[str, Array]) -> Arrays:
    return arrays.get(ONLY, arrays)


def _run(flow: Flow, assemblies: Sequence[Assembly], filters: list[Column]) -> Run:
    wanted = [column for each in assemblies for column in each.wanted]
    return Run(flow.plan.made, wanted + filters, [column for each in assemblies for column in each.fused])


def arrays_in_a_batch(flow: Flow) -> int:
    return len(flow.features()) + (2 if flow.targets.weight else 1)


def batches(flow: Flow, table: pl.LazyFrame) -> Iterator[Batch]:
    yield from noted_batches(flow, table, whole := Pass())
    whole.warn()


def noted_batches(flow: Flow, table: pl.LazyFrame, whole: Pass) -> Iterator[Batch]:
    """What there is to warn of is left in `whole`."""
    inputs = {port: Assembly(columns) for port, columns in flow.features().items()}
    targets = flow.targets
    y = Assembly(dict(zip(flow.declared.aim.target, targets.y, strict=True)))
    weights = Assembly({targets.weight.name: targets.weight}, np.float64) if targets.weight else None
    is_flat = len(targets.y) == 1 and not kinds.shape_of(targets.y[0].dtype)
    for part in _run(flow, [*inputs.values(), y, *filter(None, [weights])], flow.plan.filters).over(
        table, whole
    ):
        if len((rows := part.rows).numbers):
            x = {port: assembly.checked(rows) for port, assembly in inputs.items()}
            own = y.checked(rows)
            sizes = weights.checked(rows)[:, 0] if weights else None
            yield Batch(_ported(x), own[:, 0] if is_flat else own, sizes, rows.numbers)


def _count_blank(frame: pl.DataFrame, names: Sequence[str]) -> int:
    """Imputing would give such rows a confident answer."""
    if len(names) < 2 or not all(frame[name].has_nulls() for name in names):
        return 0
    return int(frame.select(pl.all_horizontal(pl.col(names).is_null()).sum()).item())


def questions(flow: Flow, table: pl.LazyFrame, also: Sequence[str]) -> Iterator[Questions]:
    features, whole = flow.features(), Pass()
    inputs = {port: Assembly(columns) for port, columns in features.items()}
    filters = flow.filters_for([column for columns in features.values() for column in columns.values()])
    run = _run(flow, list(inputs.values()), filters)
    for part in run.over(table, whole, also):
        numbers, x = part.rows.numbers, None
        if count := _count_blank(part.given, [column.name for column in run.sources]):
            whole.note("had no value in any column that the network needs", count, [])
        if count := part.given.height - len(numbers):
            whole.note("got no prediction, being left out by a step of the pipeline", count, [])
        if len(numbers):
            arrays, is_sound = {}, np.ones(len(numbers), bool)
            for port, assembly in inputs.items():
                arrays[port], found = assembly(part.rows)
                if found:
                    names = [assembly.name_at(element) for element in np.unique(found[1])[:3]]
                    what = "got no prediction, for a missing or infinite value in"
                    whole.note(what, int(is_sound[found[0]].sum()), names)
                    is_sound[found[0]] = False
            if not is_sound.all():
                numbers, arrays = numbers[is_sound], {port: each[is_sound] for port, each in arrays.items()}
            x = _ported(arrays) if len(numbers) else None
        yield Questions(part.given, numbers - part.start, x)
    whole.warn()


def transformed(
    flow: Flow, table: pl.LazyFrame, names: Sequence[str], filters: list[Column]
) -> Iterator[pl.DataFrame]:
    columns, whole = {name: flow.plan.columns[name] for name in names}, Pass()
    # Even a step whose column is not asked for must drop its rows, or they would depend on what is asked.
    for part in Run(flow.plan.made, [*columns.values(), *filters]).over(table, whole):
        if len(part.rows.numbers):
            yield pl.DataFrame(
                {name: kinds.without_nan(part.rows.frame[column.key]) for name, column in columns.items()}
            )
    whole.warn()
