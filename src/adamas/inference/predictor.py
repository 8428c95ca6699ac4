"""Answering rows: a few in one crossing into generated code, and any number through the device's program."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from adamas.data.numbers import check_out, numeric
from adamas.devices.base import Array, Program, require_on_host
from adamas.devices.cache import building
from adamas.errors import AdamasError, reporting_exhaustion
from adamas.graph.value import UNKNOWN, Shape
from adamas.graph.walk import topological
from adamas.nn.network import Network
from adamas.training import steps
from adamas.training.evaluation import USUAL_BATCH, batch_for
from adamas.training.inputs.indices import index_limits
from adamas.training.inputs.ports import for_each, inputs_of
from adamas.training.inputs.spec import InputSpec, forms_of, named_inputs
from adamas.training.pacing import Pace
from adamas.training.state import State
from adamas.training.steps import named_results
from adamas.training.weight_versions import PinnedWeights

# A network within all three is small: it compiles quickly, and one row of it is not worth sending to a GPU.
_MOST_PARAMETERS = 1_000_000
_MOST_ACTIVATIONS = 65_536
_MOST_OPS = 300
_MOST_GATES = 8

Gate = Callable[..., Any]


def _decline(x: object, out: object) -> None:
    return None


def _is_small(network: Network) -> bool:
    if network.parameter_count > _MOST_PARAMETERS:
        return False
    values = topological(port.value for port in (*network.inputs, *network.outputs))
    sizes = [value.size for value in values if value.has_rows]
    return len(values) <= _MOST_OPS and UNKNOWN not in sizes and max(sizes) <= _MOST_ACTIVATIONS


class Predictor:
    """For a network that has a state's weights."""

    def __init__(self, state: State, network: Network, purpose: str = "predict") -> None:
        self._state, self._network, self._purpose = state, network, purpose
        self.quick: Callable[[Any, Any], Any] = _decline
        """From `x` and `out` to the output, or a list of several. None means: call the predictor itself."""
        self._gates: dict[tuple[Shape, ...], Gate | None] = {}
        self._copy = None if state.device.name == "cpu" else _HostCopy(state)

    def prepare(self, *, if_small: bool) -> None:
        """Compile now, so that the first answer is as quick as the rest."""
        if not if_small or _is_small(self._network):
            self._gate(self._network)

    def pinned(self, batch_size: int | None) -> Callable[[Any], list[Array]]:
        """A function for the parts of one prediction, which all get the weights as they are now."""
        return partial(self, batch_size=batch_size, out=None, weights=self._state.pinned())

    @reporting_exhaustion
    def __call__(
        self, given: Any, batch_size: int | None, out: Any, weights: PinnedWeights | None = None
    ) -> list[Array]:
        """An array for each output."""
        is_list = type(given) in (list, tuple) and given and not isinstance(given[0], np.ndarray)
        if is_list and len(self._network.inputs) == 1 and batch_size is None and weights is None:
            given = numeric("x", given)
            if (found := self.quick(given, out)) is not None:
                return found if type(found) is list else [found]
        network, x, is_bare = inputs_of(self._network, given)
        rows, ports = len(x[0]), network.outputs
        batch = batch_for(network, batch_size, rows)
        shapes = [(rows, *port.value.shape[1:]) for port in ports]
        outs = [out] * len(ports) if out is None or len(ports) == 1 else for_each("out", out, ports)
        if out is not None:
            for number, (each, shape) in enumerate(zip(outs, shapes, strict=True)):
                check_out(each, shape[is_bare:])
                if any(np.shares_memory(each, other) for other in outs[:number]):
                    raise AdamasError("Two arrays in out share memory. Give each output its own.")
        y = [_room(each, shape, x) for each, shape in zip(outs, shapes, strict=True)]
        if rows:
            self._run(network, x, y, batch, weights)
        if out is None:
            return [array.reshape(array.shape[is_bare:]) for array in y]
        for each, array in zip(outs, y, strict=True):
            if not np.may_share_memory(each, array):
                each[...] = array.reshape(each.shape)
        return outs

    def program(self, network: Network, x: tuple[Array, ...], batch: int) -> Program:
        return self._program(network, InputSpec(forms_of(x)), batch)

    def _program(self, network: Network, form: InputSpec, batch: int) -> Program:
        return self._state.program(
            (self._purpose, network.outputs, form, batch), lambda: steps.predicting(network, form, batch)
        )

    def _run(
        self,
        network: Network,
        x: tuple[Array, ...],
        y: list[Array],
        batch: int,
        weights: PinnedWeights | None,
    ) -> None:
        state, rows = self._state, len(x[0])
        if rows <= (1 if self._copy else USUAL_BATCH) and (gate := self._gate(network)):
            with np.errstate(over="ignore"):  # So a few rows of any type need no program of their own.
                x = tuple(np.asarray(array, np.float32) for array in x)
            if self._copy:
                self._copy.refresh()
            # The gate reads the newest version, which may be later than the pinned one.
            if gate(*x, *y) is not None and (weights is None or weights.version == state.version):
                return
        program, arrays = self.program(network, x, batch), named_inputs(x) | named_results(y)
        weights = weights or state.pinned()
        for run in Pace(batch, work=program.work).runs(0, rows):
            part = {name: array[run] for name, array in arrays.items()}
            weights.run(program, part, run.stop - run.start)

    def _gate(self, network: Network) -> Gate | None:
        """It becomes the quick one, which matters where there is one for each length of sequence."""
        rows = tuple(port.value.shape[1:] for port in network.inputs)
        try:
            gate = self._gates[rows]
        except KeyError:
            gate = None
            # The program for the rows that come may fit, or else will say why not.
            with suppress(AdamasError):
                gate = self._open(network, rows)
            self._gates = dict([*self._gates.items(), (rows, gate)][-_MOST_GATES:])
        if gate:
            self.quick = _spread(gate, len(network.inputs), len(network.outputs))
        return gate

    def _open(self, network: Network, rows: tuple[Shape, ...]) -> Gate | None:
        # These load LLVM, which merely importing a model should not wait for.
        from adamas.devices.cpu import builtins
        from adamas.devices.cpu.device import CpuDevice
        from adamas.devices.cpu.gate import Way, open_gate
        from adamas.devices.cpu.program import CpuProgram

        state, copy = self._state, self._copy
        if not builtins.AVAILABLE or (copy and not _is_small(network)):
            return None
        form, batch = InputSpec(tuple((row, "float32") for row in rows)), batch_for(network, None, 1)
        with building:
            program = (
                CpuDevice().build(steps.predicting(network, form, batch))
                if copy
                else self._program(network, form, batch)
            )
        assert isinstance(program, CpuProgram)
        inputs = [
            Way(name, *way)
            for name, way in named_inputs([*zip(rows, index_limits(network), strict=True)]).items()
        ]
        outputs = [Way(name, port.value.shape[1:]) for name, port in named_results(network.outputs).items()]
        if copy:
            return open_gate(program, inputs, outputs, copy.weights(), (state.clock, copy.clock), most_rows=1)
        return open_gate(program, inputs, outputs, state.weights, (state.clock, state.readable_clock))


class _HostCopy:
    """The weights of a model on another device."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._weights: dict[str, Array] = {}
        self.clock = np.full(1, -1, np.int64)

    def weights(self) -> dict[str, Array]:
        with self._state.whole:
            if not self._weights:
                self._weights = {
                    n: np.zeros(held.shape, np.float32) for n, held in self._state.weights.items()
                }
            self.refresh()
            return self._weights

    def refresh(self) -> None:
        state = self._state
        if state.version == self.clock[0]:
            return
        with state.whole:
            if (version := state.version) != self.clock[0]:
                self.clock[0] = -1  # A gate that is running on another thread then discards its result.
                for name, array in self._weights.items():
                    array[...] = state.device.read(state.weights[name])
                self.clock[0] = version


def _spread(gate: Gate, inputs: int, outputs: int) -> Callable[[Any, Any], Any]:
    if inputs == outputs == 1:
        return gate
    fresh = (None,) * outputs

    def quick(x: Any, out: Any) -> Any:
        x, outs = (x,) if inputs == 1 else x, fresh if out is None else (out,) if outputs == 1 else out
        fits = type(x) in (list, tuple) and type(outs) in (list, tuple) and len(x) == inputs
        return gate(*x, *outs) if fits and (out is None or not any(each is None for each in outs)) else None

    return quick


def _room(out: Array | None, shape: Shape, x: tuple[Array, ...]) -> Array:
    """`out` itself, if a program can write there."""
    if (
        out is not None
        and out.dtype == np.float32
        and out.flags.c_contiguous
        and not any(np.may_share_memory(out, array) for array in x)
    ):
        return np.asarray(out).reshape(shape)
    require_on_host(4 * math.prod(shape), "The predictions", "Predict fewer rows at once.")
    return np.empty(shape, np.float32)
