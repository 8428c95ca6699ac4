"""The compiled step: a traced function that reads weights and assigns to them, as one native program.

`fit`, `evaluate`, `predict`, `Trainer.step`, `jit` and `grad` all work in the same three stages:

1. They build a graph against a `Trace`, which records the weights that are read and assigned.
2. `Trace.computation` closes that graph, and `CompiledStep` has a device build it.
3. `CompiledStep.run` locks the weights, supplies the numbers that change at each step, and runs the program.

A user's own step is closed with `Trace.checked_computation` instead, which makes it all-or-nothing.
"""

import array
import itertools
from abc import ABC, abstractmethod
from collections.abc import (
    Callable,
    Collection,
    Hashable,
    Iterable,
    Iterator,
    Mapping,
    MutableMapping,
    Sequence,
)
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from adamas.compiler.plan import Computation
from adamas.devices.base import Array, Device, KernelTime, Memory, Program
from adamas.devices.cache import building
from adamas.errors import AdamasError, DivergenceError
from adamas.graph import ops
from adamas.graph.composites import expand
from adamas.graph.value import Shape, Value, name_of, parameter
from adamas.graph.walk import topological
from adamas.nn.weight_store import VERSIONS, Pin, WeightStore, upload
from adamas.nn.weights import Weight
from adamas.tracing.captures import Guard, all_hold
from adamas.tracing.requirements import Requirement, failure_of, gated, is_finite

_STEPS_AHEAD = 256
_FAILURE = "failure"
"""The array in which each step says which of its requirements failed, or 0."""
_HAS_FAILED = "has failed"
"""The array by which a step that has failed keeps the rest of its run from changing anything."""
_NOT_RUN = -1
_serials = itertools.count()

Item = TypeVar("Item")
ProgramCache = MutableMapping[Hashable, Program]


class RecentItems(dict[Hashable, Item]):
    """A cache that forgets its oldest item when it is full."""

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self._capacity = capacity

    def __setitem__(self, key: Hashable, item: Item) -> None:
        with building:
            super().__setitem__(key, item)
            if len(self) > self._capacity:
                self.pop(next(iter(self)), None)


class StepCounter(ABC):
    """Counts steps, and computes the scalars that follow from the count, such as the learning rate.

    A program receives those in arrays with an entry for each step, so a new value compiles nothing.
    """

    def __init__(self, dtypes: tuple[str, ...]) -> None:
        self.dtypes = dtypes
        """The type of each scalar. Each has 4 bytes."""
        self._words = array.array("q", bytes(8 * (3 + len(self.dtypes) * _STEPS_AHEAD)))
        """The count, the steps that have been computed ahead, and their scalars, all for native code."""
        self.forget_ahead()

    @property
    def count(self) -> int:
        return self._words[0]

    @count.setter
    def count(self, count: int) -> None:
        self._words[0] = count

    def forget_ahead(self) -> None:
        """Call this when anything but the count changes the scalars."""
        self._ahead: tuple[int, int, list[Array]] = 0, 0, []
        self._words[2] = 0

    @abstractmethod
    def compute(self, steps: range) -> list[Array]:
        """Return, for each scalar, its value at each of these steps."""

    def upcoming(self, steps: int, *, claim: bool = False) -> list[Array]:
        """Return the scalars of the next steps. They are computed ahead, for callers that take one step.

        With `claim`, count the steps at once, so that no other thread gets the same ones.
        """
        start, stop, arrays = self._ahead
        count = self._words[0]
        if claim:
            self._words[0] = count + steps  # Python switches threads only at calls and in loops.
        if steps > _STEPS_AHEAD:
            return self.compute(range(count, count + steps))
        if count < start or count + steps > stop:
            start, stop = count, count + _STEPS_AHEAD
            arrays = self.compute(range(start, stop))
            self._ahead = start, stop, arrays
            words = np.concatenate(
                [[start, stop], *(each.view(np.uint32) for each in arrays)], dtype=np.int64
            )
            self._words[1:] = array.array("q", words.tobytes())  # No other thread can see half of this.
        wanted = slice(count - start, count - start + steps)
        return [each[wanted] for each in arrays]

    def native_views(self, scalar: int) -> tuple[Array, Array]:
        """Return the memory in which native code finds the count, and one scalar's values."""
        words = np.frombuffer(self._words, np.int64)
        return words, words[3 + scalar * _STEPS_AHEAD :]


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
            self._versions[weight] = [self.input(self.names[weight], weight.shape)]
        return self._versions[weight]

    def assign(self, weight: Weight, value: Value) -> None:
        versions = self.versions(weight)
        name = f"{self.names[weight]} after {len(versions)} assignments in trace {self._serial}"
        versions.append(parameter(name, value.shape))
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
        """Leave the assignments in this block unchecked, since other requirements keep them finite."""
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
        if self.requirements:
            failure = writes[_FAILURE] = failure_of(self.requirements)
            if runs_many and self.assigned:
                failure = writes[_HAS_FAILED] = ops.maximum(failure, self.input(_HAS_FAILED, ()))
            for weight, value in self.assigned.items():
                writes[self.names[weight]] = gated(failure < 1, value, self._versions[weight][0])
        computation = self._closed(writes, batch, {*per_step, *writes.keys() & {_FAILURE}})
        # Devices have kernels only for the primitive ops, and not for such as `ops.softmax`.
        values = expand(computation.writes.values(), training=False)
        return replace(computation, writes=dict(zip(writes, values, strict=True)))

    def _closed(self, writes: Mapping[str, Value], batch: int, per_step: Collection[str]) -> Computation:
        is_inference = not self.assigned and not self.has_gradients
        resolved = dict(zip(writes, self._resolved(writes.values()), strict=True))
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
                array_name = f"constant {len(self.constants)}"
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


class CompiledStep:
    """A program with the weights and the counters that it was traced on."""

    def __init__(
        self,
        trace: Trace,
        computation: Computation,
        device: Device,
        programs: ProgramCache,
    ) -> None:
        self.device, self.batch, self.per_step = device, computation.batch, computation.per_step
        self.program = _build(computation, device, programs)
        self.weights = {name: weight for weight, name in trace.names.items()}
        """The weights by their array names."""
        self._memory = {name: weight.memory for name, weight in self.weights.items()}
        self.constants = {name: device.share(each) for name, each in trace.constants.items()}
        self._memory |= self.constants
        if _HAS_FAILED in computation.writes:
            self._memory[_HAS_FAILED] = device.zeros(())
        self._requirements = trace.requirements if _FAILURE in computation.writes else []
        self._serial = next(_serials)
        self.assigned = {name: weight for name, weight in self.weights.items() if name in computation.writes}
        self._counters = list(trace.counters.items())
        self._claims_steps = not self.assigned
        """A step that assigns nothing holds no lock, so it counts itself before it runs."""

        stores = sorted({weight.store for weight in trace.names}, key=lambda store: store.serial)
        written = {weight.store for weight in self.assigned.values()}
        self._guards: list[Guard] = [(holds, True) for holds in trace.guards]
        self._guards += [(partial(getattr, store, "revision"), store.revision) for store in stores]
        self.written_stores = [store for store in stores if store in written and store.needs_locks]
        self._read_stores = [store for store in stores if store not in written and store.needs_locks]

    @property
    def is_current(self) -> bool:
        """False once a weight has been moved or frozen, after which the step must be traced again."""
        return all_hold(self._guards)

    def run(
        self, arrays: dict[str, Memory], rows: int = 1, pins: Mapping[WeightStore, Pin] | None = None
    ) -> None:
        """Run as many steps as `rows` fill, reading inputs from `arrays` and writing results there.

        Weights that it only reads come from `pins`, or else from their newest complete version. If a
        requirement fails, this raises its error, and the counters say how many steps came before that.
        """
        pinned = {}
        for store in self._read_stores:  # Pinning may wait for a writer, so it comes before any lock.
            pinned[store] = (pins and pins.get(store)) or store.pin()
        self._run_locked(self.written_stores, arrays, rows, pinned)

    def _run_locked(
        self, stores: list[WeightStore], arrays: dict[str, Memory], rows: int, pinned: dict[WeightStore, Pin]
    ) -> None:
        if stores:
            with stores[0].writing():
                return self._run_locked(stores[1:], arrays, rows, pinned)
        steps = -(-rows // self.batch)
        arrays = self._all_arrays(arrays, steps, claim=self._claims_steps)
        counted = [] if self._claims_steps else self._counters
        counts = [(counter, counter.count, len(uses)) for counter, uses in counted]
        failures = arrays[_FAILURE] if self._requirements else None

        def count_steps() -> int:
            done = steps if failures is None else [*map(bool, failures.tolist()), True].index(True)
            for counter, count, uses in counts:
                counter.count = count + done * uses
            if done < steps and _HAS_FAILED in arrays:
                self.device.write(arrays[_HAS_FAILED], np.zeros((), np.float32))
            return done

        try:
            self._run_program(arrays, rows, pinned)
            done = count_steps()
        except BaseException:  # Ctrl-C may come at any point, and steps that have run must still be counted.
            if failures is not None:
                count_steps()
            raise
        if failures is not None and done < steps:
            raise self._requirements[-int(failures[done])].failure(changes_weights=bool(self.assigned))
        return None

    def _run_program(self, arrays: dict[str, Memory], rows: int, pinned: dict[WeightStore, Pin]) -> None:
        if not pinned:
            self.program.run(arrays, rows)
            return
        versions = [pin.version for pin in pinned.values()]
        # Another step may share the program, and pass it other weights of the same versions.
        version = None if None in versions else (self._serial, versions)
        with ExitStack() as reading:
            for pin in pinned.values():
                reading.enter_context(pin.reading())
                if copies := pin.copies:
                    arrays |= {name: copies[w] for name, w in self.weights.items() if w in copies}
            self.program.run(arrays, rows, version)

    def _all_arrays(self, given: dict[str, Memory], steps: int, *, claim: bool = False) -> dict[str, Memory]:
        """Return the given arrays with the weights, and with the counters' scalars for the next steps."""
        arrays = self._memory | given
        if self._requirements:
            arrays[_FAILURE] = np.full(steps, _NOT_RUN, np.float32)
        for counter, uses in self._counters:
            upcoming = counter.upcoming(steps * len(uses), claim=claim)
            for number, names in enumerate(uses):
                for name, values in zip(names, upcoming, strict=True):
                    arrays[name] = np.ascontiguousarray(values[number :: len(uses)])
        return arrays

    def fast_call(
        self, arguments: Mapping[str, Array], results: Mapping[str, Array], guards: Sequence[Guard]
    ) -> Callable[..., Any] | None:
        """Return a builtin that runs one step on such arguments while `guards` hold, if there can be one."""
        # These load LLVM, which merely importing a model should not wait for.
        from adamas.devices.cpu.fast_call import CallSpec, build_fast_call

        spec = CallSpec(
            arguments={name: (each.shape, each.dtype.name) for name, each in arguments.items()},
            results={name: (each.shape, each.dtype.name) for name, each in results.items()},
            failure=_FAILURE if self._requirements else None,
            guards=[
                *guards,
                *self._guards,
                *(g for store in self.written_stores for g in store.idle_guards()),
            ],
            stores=[
                (store.clock, store.readable_clock, store in self.written_stores)
                for store in (*self.written_stores, *self._read_stores)
            ],
            versions=VERSIONS,
            scalars={
                name: (*counter.native_views(scalar), scalar == 0, use)
                for counter, uses in self._counters
                for use, names in enumerate(uses)
                for scalar, name in enumerate(names)
            },
        )
        return build_fast_call(self.program, self._all_arrays({**arguments, **results}, 1), spec)

    def profile(self, arrays: dict[str, Memory], rows: int) -> tuple[list[KernelTime], float]:
        """Time each kernel of a run, on copies of the weights that it would change."""
        copies = {name: upload(self.device, weight.numpy()) for name, weight in self.assigned.items()}
        arrays = self._all_arrays(arrays | copies, -(-rows // self.batch))
        self.program.profile(arrays, rows)  # The first run touches its memory for the first time.
        return self.program.profile(arrays, rows)


def _build(computation: Computation, device: Device, programs: ProgramCache) -> Program:
    fields = (tuple(f.items()) if isinstance(f, Mapping) else f for f in vars(computation).values())
    key = (device, *fields)
    with building:
        program = programs.get(key)
        if program is None:
            program = programs[key] = device.build(computation)
        return program


def named_results(values: Sequence[Item]) -> dict[str, Item]:
    """Name a step's results, or the arrays that will receive them, by their places."""
    return {f"result {number}": value for number, value in enumerate(values)}
