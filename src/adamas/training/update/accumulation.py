"""Gradient accumulation: one update from a *group* of batches.

Every batch runs the same step. It computes the update from the group's mean gradient so far, and all but the
last batch keep the old values instead. So one native call can run many groups, and can stop anywhere.
"""

from dataclasses import replace

from adamas.graph import ops
from adamas.graph.value import Value
from adamas.tracing.step import Trace
from adamas.training.update.gradients import DenseGradient
from adamas.training.update.moments import Moment, Moments


def accumulate(
    trace: Trace, moments: Moments, gradient: DenseGradient, rows: Value | int, ends_group: Value
) -> tuple[DenseGradient, Value]:
    """Add a batch's mean gradient to its group. Return the group's mean, and whether to update with it."""

    def add(moment: Moment, earlier: Value, term: Value | int) -> Value:
        trace.assign(moments[moment], ops.where(ends_group, 0, earlier + term))
        return earlier + term

    earlier_sum = gradient.read(trace.read(moments[Moment.GRADIENT_SUM]))
    total = add(Moment.GRADIENT_SUM, earlier_sum, gradient.totals * rows)
    all_rows = add(Moment.ROWS, trace.read(moments[Moment.ROWS]), rows)
    looked_up = None
    if Moment.LOOKED_UP in moments:
        in_batch = 1 if gradient.looked_up is None else ops.where(gradient.looked_up, 1, 0)
        looked_up = add(Moment.LOOKED_UP, trace.read(moments[Moment.LOOKED_UP]), in_batch) > 0
    has_rows = all_rows > 0
    mean = total * ops.where(has_rows, 1 / all_rows, 0)
    return replace(gradient, totals=mean, looked_up=looked_up), ends_group & has_rows


def if_due(is_due: Value | None, new: Value, old: Value) -> Value:
    """Return `new` in a step that updates the weights, and else `old`. With None, every step does."""
    return new if is_due is None else ops.where(is_due, new, old)
