"""What an error in a network's outputs comes to in the table's units."""

import math

import numpy as np

from adamas.data.pipeline.pipeline import Pipeline


def target_unit(pipeline: Pipeline) -> float | None:
    """What 1 more in the output adds to the target. None unless that is one number, and always the same."""
    y = pipeline._fitted().targets.y
    if pipeline.labels is not None or len(y) != 1 or y[0].dtype.is_nested():
        return None
    first, second = np.diff(pipeline._in_own_units(np.array([[0.0], [1.0], [2.0]]))[:, 0]).tolist()
    return float(first) if math.isclose(first, second, rel_tol=1e-4) else None
