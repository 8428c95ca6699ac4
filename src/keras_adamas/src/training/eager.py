"""Running a model's step without tracing it, for `run_eagerly=True`."""

from collections.abc import Callable
from typing import Any

from adamas.tracing.trees import leaves_of, map_leaves
from keras_adamas.src.evaluation import evaluate
from keras_adamas.src.tape import detached
from keras_adamas.src.tensor import Tensor
from keras_adamas.src.training.batches import Batch
from keras_adamas.src.training.trace import as_tensors
from keras_adamas.src.variable import ACTIVE_STEP, Variable


class _Assignments:
    """Holds a step's assignments back, so that a step which fails changes nothing."""

    def __init__(self) -> None:
        self.latest: dict[int, tuple[Variable, Tensor]] = {}

    def created(self, variable: Variable) -> None:
        pass

    def value_of(self, variable: Variable) -> Tensor:
        return self.latest[id(variable)][1] if id(variable) in self.latest else variable._storage.read()

    def set_value(self, variable: Variable, tensor: Tensor) -> None:
        self.latest[id(variable)] = variable, detached(tensor)


def run_eagerly(step: Callable[[Any], Any], batch: Batch) -> Any:
    """Return the step's results as NumPy arrays. Inside another step, it is a part of that one."""
    assignments = _Assignments()
    token = ACTIVE_STEP.set(ACTIVE_STEP.get() or assignments)
    try:
        results = as_tensors(step(batch.nested(batch.tensors())))
    finally:
        ACTIVE_STEP.reset(token)
    assigned = assignments.latest.values()
    evaluate([*(leaf for leaf in leaves_of(results) if leaf is not None), *(new for _, new in assigned)])
    for variable, tensor in assigned:
        variable._storage.write(tensor)
    return map_leaves(lambda leaf: None if leaf is None else leaf.numpy(), results)
