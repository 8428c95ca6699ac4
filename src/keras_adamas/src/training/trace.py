"""Tracing a model's step on one shape of batch, with its variables as the weights of a `Trace`."""

from collections.abc import Callable
from dataclasses import replace
from enum import Enum
from typing import Any

from adamas.compiler.plan import Computation
from adamas.devices.base import Device
from adamas.graph.composites import expand
from adamas.graph.row_checks import PROBLEMS, checks_in
from adamas.graph.value import ANY, ROWS, Value, constant, parameter
from adamas.tracing.step import named_results
from adamas.tracing.trace import Trace
from adamas.tracing.trees import leaves_of, map_leaves, nesting_like
from keras_adamas.src.evaluation import tracing
from keras_adamas.src.marks import unmarked
from keras_adamas.src.operands import convert_to_tensor
from keras_adamas.src.storage import VariableStore
from keras_adamas.src.tensor import Tensor, adopt
from keras_adamas.src.training.batches import Batch, with_builtin_nodes
from keras_adamas.src.training.data_checks import DataChecks
from keras_adamas.src.variable import ACTIVE_STEP, Variable

ORDER = parameter("order", (ROWS,), "int64")
"""The numbers of the rows that a step gathers."""


class Reading(Enum):
    """How a program finds each step's batch."""

    STACKED = "Each array has one more axis in front, with an entry for each step."
    GATHERED = "Each array holds all the rows, from which a step gathers those in `ORDER`."


def as_tensors(results: Any) -> Any:
    """Return what a step returned, with a tensor for each leaf that is not None."""
    return map_leaves(
        lambda leaf: None if leaf is None else convert_to_tensor(leaf), with_builtin_nodes(results)
    )


class StepTrace(Trace):
    """One call of a step.

    Attributes:
        inputs: The array name of each of the batch's arrays.
        results: The tensors that the step returned, by their array names.
        nested: Puts a list of results in the nesting that the step returned.
        variables: Those that the step read or assigned.
        data_checks: The checks of its labels and indices, once it is closed.
        has_built: Whether the step made variables. If so, it was only a rehearsal, and must be traced again.
    """

    def __init__(
        self, step: Callable[[Any], Any], batch: Batch, reading: Reading, device: Device, *, may_build: bool
    ) -> None:
        super().__init__()
        self.rows, self.reading, self.store = batch.rows, reading, VariableStore(device)
        self.variables: dict[int, Variable] = {}
        self.has_built, self._may_build = False, may_build
        self._unread: set[int] = set()
        self._new: dict[int, Variable] = {}
        self.inputs = [f"input {number}" for number in range(len(batch.arrays))]
        tensors = list(map(self._input, self.inputs, batch.arrays, batch.dtypes))
        self._input_values = [tensor.value for tensor in tensors]
        token = ACTIVE_STEP.set(self)
        try:
            with tracing(), self.assuming_finite():  # Keras lets NaN through, for callbacks to find.
                results = as_tensors(step(batch.nested(tensors)))
        finally:
            ACTIVE_STEP.reset(token)
        self.results = named_results([leaf for leaf in leaves_of(results) if leaf is not None])
        self.nested = nesting_like(map_leaves(lambda leaf: None if leaf is None else ..., results))

    def _input(self, name: str, array: Any, dtype: Any) -> Tensor:
        if not array.size:
            return adopt(array, dtype)
        if self.reading is Reading.STACKED:
            return Tensor(self.input(name, array.shape, array.dtype.name, per_step=True), dtype)
        self.declare(ORDER)
        table = self.input(name, (ANY, *array.shape[1:]), array.dtype.name)
        return Tensor(Value("gather", (table, ORDER), array.shape, table.dtype), dtype)

    def created(self, variable: Variable) -> None:
        if self._may_build:
            self.has_built = True
            self._new[id(variable)] = variable
            self._unread.add(id(variable))

    def value_of(self, variable: Variable) -> Tensor:
        storage = variable._storage
        if id(variable) in self._new or 0 in storage.shape:
            self._unread.discard(id(variable))
            return storage.read()
        self.variables[id(variable)] = variable
        return Tensor(self.read(storage.weight_on(self.store, variable.path)), storage.dtype)

    def set_value(self, variable: Variable, tensor: Tensor) -> None:
        storage = variable._storage
        if id(variable) in self._unread and tensor.is_known:  # A layer's `build` is giving it a first value.
            storage.write(tensor)
        elif id(variable) not in self._new and tensor.size and tensor.value != self.value_of(variable).value:
            self.assign(storage.weight_on(self.store, variable.path), tensor.value)
            self.is_training |= variable.trainable

    def close(self) -> Computation:
        """Return the step, which changes nothing if it meets a bad index or label."""
        results = {name: tensor.value for name, tensor in self.results.items() if tensor.size}
        if not results and not self.assigned:  # A program must write something.
            self.require(constant(0) < 1, "")
        graphs = [*results.values(), *self._definitions.values()]
        # A tape expands its graphs with the marks in them. In that order, the forward pass is shared.
        bare = dict(zip(graphs, unmarked(expand(graphs, training=False)), strict=True))
        results = {name: bare[value] for name, value in results.items()}
        self._definitions = {placeholder: bare[value] for placeholder, value in self._definitions.items()}
        self.assigned = {weight: bare[value] for weight, value in self.assigned.items()}
        checks = checks_in(bare.values())
        self.data_checks = DataChecks(checks, self._input_values, self.rows)
        for check in checks:
            self.require(check.inputs[0], PROBLEMS[check.attrs["checks"]])
        batch = self.rows if self.reading is Reading.GATHERED else 1
        assert batch is not None
        computation = self.checked_computation(results, batch, results, runs_many=True)
        if self.is_training:
            return computation
        # A step that only updates metrics or seeds can pack its other weights once for a whole run.
        steady = {*self.names.values(), *self.constants} - computation.writes.keys()
        return replace(computation, steady=frozenset(steady if self.names else ()))
