"""Running a graph of known numbers, in the interpreter or as a compiled program.

Graphs that differ only in their numbers share a `_Runner`. It interprets them until that has cost about as
much as compiling would, which for a large graph is at once. The costs are estimated and not measured, so a
seeded script always makes the same choices, and gets the same bits.
"""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from adamas.compiler.plan import Computation
from adamas.devices.base import Array, Device, Memory, Program
from adamas.devices.cache import building
from adamas.graph.attention.nodes import FUSED
from adamas.graph.composites import expand
from adamas.graph.interpreter import interpret_in_float32
from adamas.graph.value import Elements, Value, name_of, parameter
from adamas.graph.walk import substitute, topological
from adamas.tracing.step import Item, RecentItems, named_results
from keras_adamas.src.leaves import Held, held
from keras_adamas.src.marks import unmarked

_SECONDS_TO_INTERPRET_AN_OP = 1e-5
_SECONDS_PER_ELEMENT = 1e-9
_SECONDS_PER_MULTIPLICATION = 5e-11
_SECONDS_TO_COMPILE = 0.2
_SECONDS_TO_COMPILE_AN_OP = 0.002
_SLOW_OPS = dict.fromkeys(("erf", "gelu", "normal_cdf", "scatter", "scatter_add"), 100) | dict.fromkeys(
    ("random", "seeded_random", "argsort", "max_pool", "max_pool_choice", "max_pool_grad"), 20
)
"""How many times as long as an addition the interpreter takes for each element."""


class _Runner:
    """Computes the outputs of a graph whose arrays and constants have all become parameters."""

    def __init__(self, outputs: list[Value]) -> None:
        self._outputs, self._expanded = outputs, expand(outputs, training=False)
        order = topological(self._expanded)
        self._seconds_to_interpret = sum(map(_seconds_to_interpret, order))
        self._seconds_to_compile = _SECONDS_TO_COMPILE + _SECONDS_TO_COMPILE_AN_OP * len(order)
        if any(0 in value.shape for value in order):  # No kernel takes an empty array.
            self._seconds_to_compile = math.inf
        self._seconds_spent = 0.0
        self._steady: dict[Value, Value] | None = None
        """The constant for each parameter that has had the same one at every run."""

    def run(self, leaves: Mapping[Value, Value], device: Device | None) -> list[Array]:
        steady = {p: leaf for p, leaf in leaves.items() if leaf.op == "constant"}
        if self._steady is not None:
            steady = dict(steady.items() & self._steady.items())
        if steady != self._steady:  # A number that changes, as in `x * step`, costs only one more program.
            self._steady, self._seconds_spent = steady, 0.0
        if device is not None:
            self._seconds_spent += self._seconds_to_interpret
        if device is None or self._seconds_spent < self._seconds_to_compile:
            arguments = {name_of(p): _elements_of(leaf).array for p, leaf in leaves.items()}
            return interpret_in_float32(self._expanded, arguments)
        key = self, frozenset(steady.items()), device
        program, names = _cached(_programs, key, lambda: self._compile(steady, device))
        arrays = {name_of(p): _memory_of(leaf, device) for p, leaf in leaves.items() if name_of(p) in names}
        results = [np.empty((1, *value.shape), value.dtype) for value in self._outputs]
        program.run(arrays | named_results(results), 1)
        return [result[0, ...] for result in results]

    def _compile(self, steady: Mapping[Value, Value], device: Device) -> tuple[Program, set[str]]:
        """Return a program, and the names of the arrays that it reads."""
        writes = named_results(expand(substitute(self._outputs, steady), training=False))
        names = {name_of(value) for value in topological(writes.values()) if value.op == "parameter"}
        with building:  # As one step's entries, the results come back from a GPU by themselves.
            return device.build(Computation(writes, 1, per_step=frozenset(writes))), names


_runners: RecentItems[_Runner] = RecentItems(256)
_programs: RecentItems[tuple[Program, set[str]]] = RecentItems(32)
"""Each holds its working memory, so there are fewer of these."""


def _cached(cache: RecentItems[Item], key: Hashable, make: Callable[[], Item]) -> Item:
    """Return an item and make it the newest, so that one which is in use is never forgotten."""
    item = cache[key] = cache.pop(key, None) or make()
    return item


def run(outputs: Sequence[Value], device: Device | None) -> list[Array]:
    """Compute values that depend on no parameter. Without a device, nothing is compiled."""
    parameters: dict[Value, Value] = {}
    leaves: dict[Value, Value] = {}

    def as_parameter(value: Value) -> Value:
        # A loop takes each batch as another slice of its data, and should need only one program.
        if value.op == "slice" and (whole := leaves.get(value.inputs[0])) is not None:
            key = (*[slice(None)] * value.attrs["axis"], slice(*value.attrs["part"]))
            value = held(_elements_of(whole).array[key].copy())
        if value.op not in ("array", "constant"):
            return value
        if value not in parameters:
            parameters[value] = parameter(f"leaf {len(parameters)}", value.shape, value.dtype)
            leaves[parameters[value]] = value
        return parameters[value]

    general = unmarked(outputs, as_parameter)
    results = {value: _elements_of(leaves[value]).array for value in general if value in leaves}
    if wanted := [value for value in dict.fromkeys(general) if value not in results]:
        runner = _cached(_runners, tuple(wanted), lambda: _Runner(wanted))
        results |= zip(wanted, runner.run(leaves, device), strict=True)
    return [np.asarray(results[value], order="C") for value in general]


def _elements_of(leaf: Value) -> Elements:
    if leaf.op == "constant":
        with np.errstate(over="ignore"):
            return Held(np.array(leaf.attrs["number"], leaf.dtype))
    elements: Elements = leaf.attrs["elements"]
    return elements


def _memory_of(leaf: Value, device: Device) -> Memory:
    elements = _elements_of(leaf)
    return elements.on(device) if isinstance(elements, Held) else device.share(elements.array)


def _seconds_to_interpret(value: Value) -> float:
    if not value.inputs and value.op != "positions":
        return 0.0
    if value.op in ("scan", "history"):
        return _seconds_for_loop(value if value.op == "scan" else value.inputs[0])
    is_view = value.op in ("reshape", "broadcast", "slice", "stop_gradient")
    elements = 0 if is_view else max(each.row_size for each in (value, *value.inputs[value.op == "take" :]))
    seconds = _SECONDS_TO_INTERPRET_AN_OP + _SECONDS_PER_ELEMENT * elements * _SLOW_OPS.get(value.op, 1)
    return seconds + _seconds_for_products(value)


def _seconds_for_loop(loop: Value) -> float:
    step = sum(map(_seconds_to_interpret, topological(loop.attrs["body"].following)))
    return float(loop.attrs["length"] * step * math.sqrt(loop.shape[0]))  # Large batches are more efficient.


def _seconds_for_products(value: Value) -> float:
    first, last = value.inputs[0] if value.inputs else value, value.inputs[-1] if value.inputs else value
    window: Any = value.attrs.get("window")
    if value.op in ("matmul", "batched_matmul"):
        return _SECONDS_PER_MULTIPLICATION * value.size * first.shape[-1]
    if value.op == "outer_sum":
        return _SECONDS_PER_MULTIPLICATION * first.size * value.shape[-1]
    if value.op in FUSED:  # Every score is stored, and passed over many times.
        return 30 * _SECONDS_PER_ELEMENT * math.prod(first.shape[:3]) * value.inputs[1].shape[1]
    if window is None:
        return 0.0
    # Each tap is a pass over the images, and a grouped convolution takes each group apart.
    images = max(first.size, value.size)
    groups = first.shape[3] if value.op.startswith("grouped") else 1
    for_each_pixel = 2 * _SECONDS_PER_ELEMENT + _SECONDS_PER_MULTIPLICATION * min(last.shape[-2:])
    return float(window.taps * (images * for_each_pixel + groups * _SECONDS_TO_INTERPRET_AN_OP))
