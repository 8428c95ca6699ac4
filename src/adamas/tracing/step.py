"""The compiled step: a traced function that reads weights and assigns to them, as one native program.

`fit`, `evaluate`, `predict`, `Trainer.step`, `jit` and `grad` all work in the same three stages:

1. They build a graph against a `Trace`, which records the weights that are read and assigned.
2. `Trace.computation` closes that graph, and `CompiledStep` has a device build it.
3. `CompiledStep.run` locks the weights, supplies the numbers that change at each step, and runs the program.

A user's own step is closed with `Trace.checked_computation` instead, which makes it all-or-nothing.
"""

import itertools
from collections.abc import (
    Callable,
    Collection,
    Hashable,
    Mapping,
    MutableMapping,
    Sequence,
)
from contextlib import ExitStack
from functools import partial
from typing import Any, TypeVar

import numpy as np

from adamas.compiler.plan import Computation
from adamas.devices.base import Array, Device, KernelTime, Memory, Program
from adamas.devices.cache import building
from adamas.nn.weight_store import VERSIONS, Pin, WeightStore, upload
from adamas.tracing.captures import Guard, all_hold
from adamas.tracing.trace import FAILURE, HAS_FAILED, Trace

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
        if HAS_FAILED in computation.writes:
            self._memory[HAS_FAILED] = device.zeros(())
        self._requirements = trace.requirements if FAILURE in computation.writes else []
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
        failures = arrays[FAILURE] if self._requirements else None

        def count_steps() -> int:
            done = steps if failures is None else [*map(bool, failures.tolist()), True].index(True)
            for counter, count, uses in counts:
                counter.count = count + done * uses
            if done < steps and HAS_FAILED in arrays:
                self.device.write(arrays[HAS_FAILED], np.zeros((), np.float32))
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
        versions += [store.version for store in self.written_stores]  # They may hold steady weights too.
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
            arrays[FAILURE] = np.full(steps, _NOT_RUN, np.float32)
        for counter, uses in self._counters:
            upcoming = counter.upcoming(steps * len(uses), claim=claim)
            for number, names in enumerate(uses):
                for name, values in zip(names, upcoming, strict=True):
                    arrays[name] = np.ascontiguousarray(values[number :: len(uses)])
        return arrays

    def fast_call(
        self,
        arguments: Mapping[str, Array],
        results: Mapping[str, Array],
        guards: Sequence[Guard],
        unconverted: Collection[str],
    ) -> Callable[..., Any] | None:
        """Return a builtin that runs one step on such arguments while `guards` hold, if there can be one.

        It converts other numbers to float32, except for the arguments that are named in `unconverted`.
        """
        # These load LLVM, which merely importing a model should not wait for.
        from adamas.devices.cpu.fast_call import CallSpec, build_fast_call

        spec = CallSpec(
            arguments={name: (each.shape, each.dtype.name) for name, each in arguments.items()},
            unconverted=unconverted,
            results={name: (each.shape, each.dtype.name) for name, each in results.items()},
            failure=FAILURE if self._requirements else None,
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
        arrays = {
            name: x[None] if name in self.per_step else x for name, x in {**arguments, **results}.items()
        }
        return build_fast_call(self.program, self._all_arrays(arrays, 1), spec)

    def profile(self, arrays: dict[str, Memory], rows: int) -> tuple[list[KernelTime], float]:
        """Time each kernel of a run, on copies of the weights that it would change."""
        copies = {name: upload(self.device, w.numpy(), w._dtype) for name, w in self.assigned.items()}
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
