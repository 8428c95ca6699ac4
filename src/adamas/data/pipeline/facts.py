"""What training and the commands need to know of a fitted pipeline, and users do not."""

import math

import numpy as np

from adamas.data.pipeline import kinds
from adamas.data.pipeline.pipeline import Pipeline


def given_columns(pipeline: Pipeline) -> list[str]:
    """All those of the table that it was fitted on."""
    return list(pipeline._fitted().schema)


def targets(pipeline: Pipeline) -> list[str]:
    return list(pipeline._declared.aim.target)


def target_width(pipeline: Pipeline) -> int:
    return sum(math.prod(kinds.shape_of(column.dtype)) for column in pipeline._fitted().targets.y)


def vocabulary_sizes(pipeline: Pipeline) -> dict[str, int]:
    """For each of a network's inputs, how many codes it has. 0 unless it is one column of codes."""
    flow, sizes = pipeline._fitted(), {}
    for port, columns in flow.features().items():
        first, *others = columns.values()
        is_codes = not others and "Int32" in str(first.dtype)
        sizes[port] = len(flow.plan.categories.get(first, ())) if is_codes else 0
    return sizes


def target_unit(pipeline: Pipeline) -> float | None:
    """What 1 more in the output adds to the target. None unless that is one number, and always the same."""
    y = pipeline._fitted().targets.y
    if pipeline.labels is not None or len(y) != 1 or y[0].dtype.is_nested():
        return None
    first, second = np.diff(pipeline._in_own_units(np.array([[0.0], [1.0], [2.0]]))[:, 0]).tolist()
    return float(first) if math.isclose(first, second, rel_tol=1e-4) else None
