"""Learning a fitted pipeline's scaling and imputation again from other rows, without changing its shape."""

import functools
import operator
from dataclasses import replace
from typing import Any

from adamas.data.pipeline import feeding, fitting, kinds
from adamas.data.pipeline.flow import Flow
from adamas.data.pipeline.pipeline import Pipeline
from adamas.data.pipeline.plan import ancestors
from adamas.distributed.portion import Portion


def has_statistics(pipeline: Pipeline) -> bool:
    """Whether `refitted` has anything to learn."""
    return not _without_statistics(pipeline._fitted()).is_fitted


def refitted(pipeline: Pipeline, rows: Portion) -> Pipeline:
    """The pipeline with its fill values, scales and class weights learned from these rows alone.

    Categories, vocabularies, lengths and labels stay as they are. So does a statistic that these rows cannot
    give, such as the mean of a column that is missing in all of them. The table needs only the columns that
    training reads. Every rank must call this, and all get the same result.
    """
    table, fitted = pipeline._bound(rows.table, feeding.for_training)

    def measure() -> fitting.Statistics:
        with rows.numbering():
            return fitting.measure(flow, table, "")

    def learn() -> Any:
        return fitting.learn(flow, functools.reduce(operator.add, measured), fitted.learned).learned

    flow = _without_statistics(fitted)
    while not flow.is_fitted:
        measured = rows.ranks.on_each("measuring rows", measure)
        flow = Flow(flow.declared, flow.schema, rows.ranks.on_first("fitting a pipeline's steps", learn))
    return pipeline._with(Flow(pipeline._declared, pipeline._fitted().schema, flow.learned))


def _without_statistics(flow: Flow) -> Flow:
    """The flow as it was before it learned its fill values, scales and class weights."""
    declared, labels, learned = flow.declared, flow.targets.labels, [dict(each) for each in flow.learned]
    # Numbers that become categories or labels must keep their values, or they would match none.
    encoded = ancestors([*flow.plan.categories, *(flow.targets.y if labels else ())])
    for column in ancestors(feeding.for_training(flow)):
        if column.arithmetic and (column not in encoded or kinds.is_text(column.dtype)):
            learned[column.step].pop(column.name, None)
    if declared.aim.balance:
        declared, learned[-1] = replace(declared, aim=replace(declared.aim, labels=labels)), {}
    return Flow(declared, flow.schema, learned)
