"""Recording what one step reads, assigns and requires, and closing that into a computation."""

import itertools
from collections.abc import (
    Callable,
    Collection,
    Iterable,
    Iterator,
    Mapping,
)
from contextlib import contextmanager
from dataclasses import replace

from adamas.compiler.plan import Computation
from adamas.devices.base import Array, Device
from adamas.errors import AdamasError, DivergenceError
from adamas.graph import ops
from adamas.graph.casts import CONSTANT_PREFIX, without_detours
from adamas.graph.composites import expand
from adamas.graph.value import Shape, Value, name_of, parameter
from adamas.graph.walk import topological
from adamas.nn.weights import Weight
from adamas.tracing.counters import StepCounter
from adamas.tracing.requirements import Requirement, failure_of, gated, is_finite

FAILURE = "failure"
"""The array in which each step says which of its requirements failed, or 0."""
HAS_FAILED = "has failed"
"""The array by which a step that has failed keeps the rest of its run from changing anything."""
_serials = itertools.count()


class Trace:
    """Records what one step reads and writes, while its graph is built.

    The values that it hands out are placeholders with this trace's serial number, so that a value which
    escapes from one trace cannot be mistaken for another's. `computation` replaces them.
    """

    def __init__(self) -> None:
        self.names: dict[Weight, str] = {}
        """The array name of each weight that has been read or assigned."""
        self.assigned: dict[Weight, Value] = {}
        self.counters: dict[StepCounter, list[list[str]]] = {}
        """For each use of each counter, the array names of its scalars."""
        self.guards: list[Callable[[], bool]] = []
        """Each is true for as long as an assumption of the trace holds."""
        self.requirements: list[Requirement] = []
        self.constants: dict[str, Array] = {}
        """The arrays that are the same at every step, by name."""
        self.has_gradients = False
        self.is_training = False
        """Whether it minimizes a loss, in which case a product may take 0 times NaN for 0."""
        self._assumes_finite = False
        self._serial = next(_serials)
        self._array_names: dict[str, str] = {}
        self._per_step: set[str] = set()
        self._definitions: dict[Value, Value] = {}
        self._versions: dict[Weight, list[Value]] = {}

    def input(self, name: str, shape: Shape, dtype: str = "float32", *, per_step: bool = False) -> Value:
        """Return a value for the array that a run passes under this name."""
        placeholder = f"{name} of trace {self._serial}"
        self._array_names[placeholder] = name
        if per_step:
            self._per_step.add(name)
        return parameter(placeholder, shape, dtype)

    def declare(self, *parameters: Value, per_step: bool = False) -> None:
        """Let the graph use these parameters, for arrays that a run passes under the same names."""
        for name in map(name_of, parameters):
            self._array_names[name] = name
            if per_step:
                self._per_step.add(name)

    def define(self, placeholder: Value, value: Value) -> None:
        """Make a parameter stand for a value. Gradients stop at the parameter."""
        self._definitions[placeholder] = value

    def read(self, weight: Weight) -> Value:
        """Return the weight's value at this point of the step."""
        return self.versions(weight)[-1]

    def versions(self, weight: Weight) -> list[Value]:
        """Return the weight's value before the step, and after each assignment so far."""
        if weight not in self._versions:
            self._check_device(weight)
            self.names[weight] = f"weight {len(self.names)}"
            self._versions[weight] = [self.input(self.names[weight], weight.shape, weight._dtype)]
        return self._versions[weight]

    def assign(self, weight: Weight, value: Value) -> None:
        versions = self.versions(weight)
        name = f"{self.names[weight]} after {len(versions)} assignments in trace {self._serial}"
        versions.append(parameter(name, value.shape, value.dtype))
        self.define(versions[-1], value)
        self.assigned[weight] = value
        if not self._assumes_finite:
            message = f"The value that was assigned to {weight.name} is not finite."
            self.require(is_finite(value), message, DivergenceError)

    def require(self, condition: Value, message: str, error: type[AdamasError] = AdamasError) -> None:
        """Make a checked step change nothing, and raise this error, unless all of `condition` is true."""
        self.requirements.append(Requirement(condition, message, error))

    @contextmanager
    def assuming_finite(self) -> Iterator[None]:
        """Leave the assignments in this block unchecked. Other requirements may keep them finite."""
        self._assumes_finite = True
        try:
            yield
        finally:
            self._assumes_finite = False

    @contextmanager
    def reading_as(self, weight: Weight, variable: Value) -> Iterator[None]:
        """Let `variable` stand for the weight's present value, so that `grad` can differentiate by it."""
        versions = self.versions(weight)
        place, present = len(versions) - 1, versions[-1]
        versions[place] = variable
        try:
            yield
        finally:
            versions[place] = present

    def tick(self, counter: StepCounter) -> list[Value]:
        """Advance the counter by one in each step, and return its scalars from before that."""
        uses = self.counters.setdefault(counter, [])
        stem = f"counter {list(self.counters).index(counter)} use {len(uses)}"
        uses.append([f"{stem} scalar {number}" for number in range(len(counter.dtypes))])
        pairs = zip(uses[-1], counter.dtypes, strict=True)
        return [self.input(name, (), dtype, per_step=True) for name, dtype in pairs]

    @property
    def device(self) -> Device | None:
        """The device of its weights, if it has any."""
        return next((weight.store.device for weight in self.names), None)

    def _check_device(self, weight: Weight) -> None:
        first = next(iter(self.names), weight)
        if first.device != weight.device:
            raise AdamasError(
                f"The weight {first.name!r} is on {first.device}, but {weight.name!r} is on {weight.device}. "
                "One step runs on one device. Move a model with model.to(device), or give Weight a device."
            )

    def computation(
        self, results: Mapping[str, Value], batch: int = 1, per_step: Collection[str] = ()
    ) -> Computation:
        """Return what the compiler takes: the results by name, and the new value of each assigned weight.

        `per_step` names other results or inputs that have an entry for each step. Requirements are ignored.
        """
        writes = {**results, **{self.names[weight]: value for weight, value in self.assigned.items()}}
        return self._closed(writes, batch, per_step)

    def checked_computation(
        self,
        results: Mapping[str, Value],
        batch: int = 1,
        per_step: Collection[str] = (),
        *,
        runs_many: bool = False,
    ) -> Computation:
        """Close a user's step, so that it changes nothing unless all its requirements hold.

        With `runs_many`, the steps that follow a failed one in the same run change nothing either.
        """
        writes = dict(results)
        if not self.requirements:
            writes |= {self.names[weight]: value for weight, value in self.assigned.items()}
        else:
            failure = writes[FAILURE] = failure_of(self.requirements)
            if runs_many and self.assigned:
                failure = writes[HAS_FAILED] = ops.maximum(failure, self.input(HAS_FAILED, ()))
            for weight, value in self.assigned.items():
                writes[self.names[weight]] = gated(failure < 1, value, self._versions[weight][0])
        computation = self._closed(writes, batch, {*per_step, *writes.keys() & {FAILURE}})
        # Devices have kernels only for the primitive ops, and not for such as `ops.softmax`.
        values = expand(computation.writes.values(), training=False)
        return replace(computation, writes=dict(zip(writes, values, strict=True)))

    def _closed(self, writes: Mapping[str, Value], batch: int, per_step: Collection[str]) -> Computation:
        is_inference = not self.assigned and not self.has_gradients
        resolved = dict(zip(writes, without_detours(self._resolved(writes.values())), strict=True))
        return Computation(
            resolved,
            batch,
            per_step=frozenset({*self._per_step, *per_step}),
            steady=frozenset([*self.names.values(), *self.constants] if is_inference and self.names else ()),
            is_training=self.is_training,
        )

    def _resolved(self, outputs: Iterable[Value]) -> list[Value]:
        """Replace the placeholders. Each definition comes before its uses, so one pass is enough."""
        outputs = list(outputs)
        new: dict[Value, Value] = {}
        definitions = (value for pair in self._definitions.items() for value in reversed(pair))
        for value in topological([*definitions, *outputs]):
            if value in self._definitions:
                new[value] = new[self._definitions[value]]
            elif value.op == "array":  # As an argument of the program, other numbers compile nothing.
                array_name = f"{CONSTANT_PREFIX}{len(self.constants)}"
                self.constants[array_name] = value.attrs["elements"].array
                new[value] = parameter(array_name, value.shape, value.dtype)
            elif value.op != "parameter":
                new[value] = value.with_inputs(new[source] for source in value.inputs)
            elif name := self._array_names.get(name_of(value)):
                new[value] = parameter(name, value.shape, value.dtype)
            else:
                raise AdamasError(
                    "The function uses a value from another call, or from a network. Pass it arrays."
                )
        return [new[value] for value in outputs]
