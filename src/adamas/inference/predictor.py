"""Predicting from arrays: a few rows in one call of generated code, and any number by a compiled step.

That *fast path* (`devices/cpu/fast_predict.py`) runs the compiled step's own program. It declines any call
that it cannot vouch for, and the slow path here then answers it or explains the mistake.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from adamas.compiler.plan import Computation
from adamas.data.numbers import check_out, numeric
from adamas.devices.base import Array, require_on_host
from adamas.devices.cache import building
from adamas.errors import AdamasError, RowError, reporting_exhaustion
from adamas.formats.buckets import sequence_inputs
from adamas.graph import ops, primitives
from adamas.graph.casts import in_float32, needs_unrounded_data, poisoned, types_read
from adamas.graph.composites import drawn_in_inference
from adamas.graph.dtypes import integer_type_of
from adamas.graph.row_checks import needs_error, problems_in
from adamas.graph.value import ROWS, UNKNOWN, Shape, constant
from adamas.graph.walk import topological
from adamas.inference.padded import predict_groups, predict_ragged, refuse_out_for_lists
from adamas.nn.network import Network, Port
from adamas.nn.weight_store import Pin, WeightStore
from adamas.nn.weights import Weight
from adamas.tracing.step import CompiledStep, RecentItems, named_results
from adamas.tracing.trace import Trace
from adamas.training.evaluation import DEFAULT_BATCH, batch_size_for
from adamas.training.forward import InferenceNoise, trace_inference
from adamas.training.inputs.array_checks import is_finite
from adamas.training.inputs.indices import check_masks, index_limits, mask_inputs
from adamas.training.inputs.ports import check_inputs, input_arrays, per_port
from adamas.training.inputs.ragged import ragged_groups
from adamas.training.inputs.spec import InputSpec, named_inputs, row_types
from adamas.training.model_state import ModelState
from adamas.training.pacing import Pace

# A network within all three is small: it compiles quickly, and one row of it is not worth sending to a GPU.
_MAX_SMALL_PARAMETERS = 1_000_000
_MAX_SMALL_ACTIVATIONS = 65_536
_MAX_SMALL_OPS = 300
_MAX_FAST_PATHS = 16

FAILED_ROWS = "failed rows"
"""The result of a prediction that is NaN for each row that fails a check, and else 0."""

FastPath = Callable[..., Any]


def prediction_step(state: ModelState, network: Network, spec: InputSpec, batch: int) -> CompiledStep:
    """Return the compiled step that computes the outputs of a network which has the model's weights."""

    def build() -> CompiledStep:
        trace = Trace()
        return CompiledStep(
            trace, trace_prediction(trace, state, network, spec, batch), state.device, state.programs
        )

    return state.compiled(("predict", network.outputs, spec, batch), build)


def trace_prediction(
    trace: Trace, state: ModelState, network: Network, spec: InputSpec, batch: int
) -> Computation:
    """Trace the outputs, and `FAILED_ROWS` if one of them has no number to spare for a failed check."""
    outputs = named_results([port.value for port in network.outputs])
    inputs = zip(network.inputs, spec.inputs, strict=True)
    if floats := [port.value for port, (_, dtype) in inputs if dtype.startswith("float")]:
        # This is NaN for a row with any NaN or infinity, which a tanh or a stride could otherwise hide.
        poison = reduce(add, (ops.sum(primitives.reshape(x * 0, (ROWS, x.size)), axis=1) for x in floats))
        for name, y in outputs.items():
            outputs[name] = poisoned(y, primitives.reshape(poison, (ROWS, *(1,) * (y.ndim - 1))))
    if needs_error(outputs.values()):
        outputs[FAILED_ROWS] = primitives.broadcast(constant(0), (ROWS,))
    results = dict(
        zip(outputs, trace_inference(trace, state, network, spec, list(outputs.values())), strict=True)
    )
    return trace.computation(results, batch)


class Predictor:
    """Predicts with a model's weights, and follows them when they move."""

    def __init__(
        self, state: ModelState, derive: Callable[[Network], Network] | None = None, host_rows: int = 1
    ) -> None:
        """`derive` makes another network to run of the model's own, as `model.step` needs.

        The CPU answers up to `host_rows` rows of a small network, even if its weights are on a GPU.
        """
        self._state, self._derive, self._host_rows = state, derive, min(host_rows, DEFAULT_BATCH)
        self.quick: Callable[[Any, Any], Any] = _decline
        """The fast path, from `x` and `out` to the output or a list of them. It returns None to decline."""
        self._paths = _FastPaths(state, derive, self._host_rows)

    @property
    def network(self) -> Network:
        return self._current_paths().network

    def _current_paths(self) -> "_FastPaths":
        if self._paths.store is not self._state.store:
            self.quick = _decline
            self._paths = _FastPaths(self._state, self._derive, self._host_rows)
        return self._paths

    def prepare(self, *, only_if_small: bool) -> None:
        """Compile now, so that the first answer is as quick as the rest."""
        paths = self._current_paths()
        if paths.store.allows_fast_path and (not only_if_small or _is_small(paths.network)):
            self._use_fast_path(paths, paths.network)

    def pinned(self, batch_size: int | None) -> Callable[[Any], list[Array]]:
        """Return a function for the parts of one prediction, which all get the weights as they are now."""
        store = self._state.store
        return partial(self, batch_size=batch_size, out=None, pins={store: store.pin()})

    @reporting_exhaustion
    def __call__(
        self, given: Any, batch_size: int | None, out: Any, pins: dict[WeightStore, Pin] | None = None
    ) -> list[Array]:
        """Return an array for each output."""
        paths = self._current_paths()
        if paths.takes_sequences and (y := self._in_buckets(paths, given, batch_size, out, pins)):
            return y
        is_list = type(given) in (list, tuple) and given and not isinstance(given[0], np.ndarray)
        if is_list and len(paths.network.inputs) == 1 and batch_size is None and pins is None:
            given = numeric("x", given)
            if (result := self.quick(given, out)) is not None:
                return result if type(result) is list else [result]
        network, x, is_bare = check_inputs(paths.network, given)
        if not self._derive:  # One step may well be hidden.
            check_masks(network, x)
        rows, ports = len(x[0]), network.outputs
        batch = batch_size_for(network, batch_size, rows)
        shapes = [(rows, *port.value.shape[1:]) for port in ports]
        final_shapes = [shape[1:] for shape in shapes] if is_bare else shapes
        outs = [out] * len(ports) if out is None or len(ports) == 1 else per_port("out", out, ports)
        if out is not None:
            _check_outs(outs, final_shapes, ports)
        y = [_writable_array(each, rows, port, x) for each, port in zip(outs, ports, strict=True)]
        if rows and not self._run_fast_path(paths, network, x, y, pins):
            self._run_step(network, paths.shared_form(x) if rows <= DEFAULT_BATCH else x, y, batch, pins)
        if out is None:
            return [array.reshape(shape) for array, shape in zip(y, final_shapes, strict=True)]
        for each, array in zip(outs, y, strict=True):
            if not np.may_share_memory(each, array):
                each[...] = array.reshape(each.shape)
        return outs

    def _in_buckets(
        self,
        paths: "_FastPaths",
        given: Any,
        batch_size: int | None,
        out: Any,
        pins: dict[WeightStore, Pin] | None,
    ) -> list[Any] | None:
        """Predict for a list of sequences, or a length that is not among the first. Else return None."""

        def run(sized: Network, x: tuple[Array, ...]) -> list[Array]:
            rows = len(x[0])
            y = [_writable_array(None, rows, port, x) for port in sized.outputs]
            if batch_size is not None or not self._run_fast_path(paths, sized, x, y, pins):
                self._run_step(sized, paths.shared_form(x), y, batch_size_for(sized, batch_size, rows), pins)
            return y

        network = paths.network
        if groups := ragged_groups(network, given):
            pins = pins or {paths.store: paths.store.pin()}
            outputs = predict_ragged(network, groups, run)
        else:
            x, is_bare = input_arrays(network, given)
            if not len(x[0]) or self._state.first_lengths.includes(
                "predict", network, [a.shape[1:] for a in x]
            ):
                return None
            check_masks(network, x)
            ((_, outputs),) = predict_groups(network, [(np.arange(len(x[0])), x)], run)
            outputs = [y[0, ...] for y in outputs] if is_bare else outputs
        if out is None:
            return outputs
        refuse_out_for_lists(outputs)
        outs = [out] if len(outputs) == 1 else per_port("out", out, network.outputs)
        _check_outs(outs, [y.shape for y in outputs], network.outputs)
        for each, y in zip(outs, outputs, strict=True):
            each[...] = y
        return outs

    def _run_fast_path(
        self,
        paths: "_FastPaths",
        network: Network,
        x: tuple[Array, ...],
        y: list[Array],
        pins: dict[WeightStore, Pin] | None,
    ) -> bool:
        """Answer a few rows through the fast path, so that they need no program for their own type."""
        if len(x[0]) > (self._host_rows if paths.host_copy else DEFAULT_BATCH):
            return False
        fast_path = self._use_fast_path(paths, network)
        if fast_path is None:
            return False
        x = tuple(np.asarray(a, integer_type_of(a.dtype) or a.dtype, "C") for a in x)
        if paths.host_copy:
            paths.host_copy.refresh()
        if fast_path(*x, *y) is None:
            return False
        # The fast path reads the newest version, which may be later than the pinned one.
        return pins is None or all(pin.version == paths.store.version for pin in pins.values())

    def _run_step(
        self,
        network: Network,
        x: tuple[Array, ...],
        y: list[Array],
        batch: int,
        pins: dict[WeightStore, Pin] | None,
    ) -> None:
        step = prediction_step(self._state, network, InputSpec(row_types(x)), batch)
        arrays, store = named_inputs(x) | named_results(y), self._state.store
        pins = pins or {store: store.pin()}
        noise = InferenceNoise(self._state, step)
        flags = arrays[FAILED_ROWS] = np.zeros(len(x[0]), np.float32)  # Most steps leave them alone.
        for run in Pace(batch, work=step.program.work).runs(0, len(x[0])):
            part = {name: array[run] for name, array in arrays.items()}
            step.run(part | noise.arrays(run), run.stop - run.start, pins)
        for row in np.flatnonzero(flags).tolist():
            if all(is_finite(array[row]) for array in x):  # Else it has no answer in any case.
                problems = problems_in(port.value for port in network.outputs)
                raise RowError(row, f"of x has no answer. {problems}")

    def _use_fast_path(self, paths: "_FastPaths", network: Network) -> FastPath | None:
        """Return the fast path for this network's lengths, and have the next call try it first."""
        fast_path = paths.get(network)
        if fast_path and len(network.inputs) == len(paths.network.inputs):  # A bucket has one more input.
            self.quick = _taking_lists(fast_path, len(network.inputs), len(network.outputs))
        return fast_path


class _FastPaths:
    """The fast paths on one store of weights. A network of sequences has one for each length."""

    def __init__(
        self, state: ModelState, derive: Callable[[Network], Network] | None, host_rows: int
    ) -> None:
        self._state, self.store, self._host_rows = state, state.store, host_rows
        self.network = derive(state.network) if derive else state.network
        self._checks_masks = derive is None
        self.takes_sequences = bool(sequence_inputs(self.network))
        self._may_round = self.takes_sequences and not needs_unrounded_data(self.network.values)
        types = types_read(port.value for port in self.network.outputs)
        self._types = {number: types[port.value] for number, port in enumerate(self.network.inputs)}
        self.host_copy = None if self.store.device.name == "cpu" else _HostCopy(self.store, state.weights)
        self._by_shapes: RecentItems[FastPath | None] = RecentItems(_MAX_FAST_PATHS)

    def shared_form(self, x: tuple[Array, ...]) -> tuple[Array, ...]:
        """Convert sequences to float32 if that changes no result, so that a length needs just one program."""
        if not self._may_round:
            return x
        return tuple(in_float32(each, self._types.get(number, ())) for number, each in enumerate(x))

    def get(self, network: Network) -> FastPath | None:
        shapes = tuple(port.value.shape[1:] for port in network.inputs)
        try:
            return self._by_shapes[shapes]
        except KeyError:
            fast_path = None
            with suppress(AdamasError):  # The step for the rows that come may fit, or else will say why not.
                fast_path = self._build(network, shapes)
            self._by_shapes[shapes] = fast_path
            return fast_path

    def _build(self, network: Network, shapes: tuple[Shape, ...]) -> FastPath | None:
        # These load LLVM, which merely importing a model should not wait for.
        from adamas.devices.cpu import builtins
        from adamas.devices.cpu.device import CpuDevice
        from adamas.devices.cpu.fast_predict import RowSpec, build_fast_predict
        from adamas.devices.cpu.program import CpuProgram

        state, store, copy = self._state, self.store, self.host_copy
        if not builtins.AVAILABLE or (copy and not _is_small(network)):
            return None
        if drawn_in_inference(port.value for port in network.outputs):  # Each call needs a key of its own.
            return None
        if needs_unrounded_data(port.value for port in network.outputs):  # It copies inputs to float32.
            return None
        spec = InputSpec(tuple((shape, "float32") for shape in shapes))
        batch = batch_size_for(network, None, 1)
        types = types_read(port.value for port in network.outputs)
        masks = mask_inputs(network) if self._checks_masks else set()
        limits = named_inputs([*zip(network.inputs, index_limits(network), strict=True)])
        inputs = [
            RowSpec(name, port.value.shape[1:], limit, read_as=types[port.value], is_mask=port.value in masks)
            for name, (port, limit) in limits.items()
        ]
        outputs = [
            RowSpec(name, port.value.shape[1:], dtype=port.value.dtype)
            for name, port in named_results(network.outputs).items()
        ]
        if copy:
            trace = Trace()
            with building:
                program = CpuDevice().build(trace_prediction(trace, state, network, spec, batch))
            arrays = copy.arrays()
            weights = {name: arrays[weight] for weight, name in trace.names.items()} | trace.constants
            return build_fast_predict(
                program, inputs, outputs, weights, (store.clock, copy.clock), FAILED_ROWS, self._host_rows
            )
        step = prediction_step(state, network, spec, batch)
        weights = {name: weight.memory for name, weight in step.weights.items()} | step.constants
        if state.store is not store or not isinstance(step.program, CpuProgram):
            return None  # Another thread has just moved the model.
        return build_fast_predict(
            step.program, inputs, outputs, weights, (store.clock, store.readable_clock), FAILED_ROWS
        )


class _HostCopy:
    """A copy of weights that are on another device, with which the CPU answers single rows."""

    def __init__(self, store: WeightStore, weights: list[Weight]) -> None:
        self._store, self._weights = store, weights
        self._arrays: dict[Weight, Array] = {}
        self.clock = np.full(1, -1, np.int64)
        """The version that the arrays hold."""

    def arrays(self) -> dict[Weight, Array]:
        with self._store.locked():
            if not self._arrays:
                self._arrays = {weight: np.zeros(weight.shape, np.float32) for weight in self._weights}
            self.refresh()
            return self._arrays

    def refresh(self) -> None:
        store = self._store
        if store.version == self.clock[0]:
            return
        with store.locked():
            version = store.version
            if version != self.clock[0] and store.allows_fast_path:
                self.clock[0] = -1  # A fast path that is running on another thread then discards its result.
                for weight, array in self._arrays.items():
                    array[...] = store.device.read(weight.memory)
                self.clock[0] = version


def _decline(x: object, out: object) -> None:
    return None


def _is_small(network: Network) -> bool:
    if network.parameter_count > _MAX_SMALL_PARAMETERS:
        return False
    values = topological(port.value for port in (*network.inputs, *network.outputs))
    sizes = [value.size for value in values if value.has_rows]
    return len(values) <= _MAX_SMALL_OPS and UNKNOWN not in sizes and max(sizes) <= _MAX_SMALL_ACTIVATIONS


def _taking_lists(fast_path: FastPath, inputs: int, outputs: int) -> Callable[[Any, Any], Any]:
    """Adapt a fast path, which takes each array as an argument, to `x` and `out` that may be lists."""
    if inputs == outputs == 1:
        return fast_path
    no_outs = (None,) * outputs

    def quick(x: Any, out: Any) -> Any:
        if inputs == 1:
            x = (x,)
        if out is None:
            out = no_outs
        elif outputs == 1:
            out = (out,)
        elif type(out) not in (list, tuple) or any(each is None for each in out):
            return None
        return fast_path(*x, *out) if type(x) in (list, tuple) and len(x) == inputs else None

    return quick


def _check_outs(outs: list[Any], shapes: list[Shape], ports: Sequence[Port]) -> None:
    for number, (out, shape, port) in enumerate(zip(outs, shapes, ports, strict=True)):
        check_out(out, shape, port.value.dtype)
        if any(np.shares_memory(out, other) for other in outs[:number]):
            raise AdamasError("Two arrays in out share memory. Give each output its own.")


def _writable_array(out: Array | None, rows: int, port: Port, x: tuple[Array, ...]) -> Array:
    """Return `out` itself if a program can write there, and else a new array."""
    shape, dtype = (rows, *port.value.shape[1:]), np.dtype(port.value.dtype)
    if (
        out is not None
        and out.dtype == dtype
        and out.flags.c_contiguous
        and not any(np.may_share_memory(out, array) for array in x)
    ):
        return np.asarray(out).reshape(shape)
    require_on_host(dtype.itemsize * math.prod(shape), "The predictions", "Predict fewer rows at once.")
    return np.empty(shape, dtype)
