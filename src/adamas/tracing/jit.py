"""`jit`: calling a user's function once with placeholders, and running what it did as a compiled step."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial, wraps
from typing import Any

import numpy as np

from adamas.arguments import strict, whole_number
from adamas.data.numbers import numeric
from adamas.devices.base import Array, Program, type_name
from adamas.errors import AdamasError
from adamas.graph.casts import types_read, without_detours
from adamas.graph.dtypes import INTEGERS, integer_type_of
from adamas.graph.value import CAPTURE, Value, as_float, as_value, parameter
from adamas.graph.walk import substitute
from adamas.nn.user_code import outside_user_code
from adamas.nn.weight_store import owners_of
from adamas.nn.weights import Weight
from adamas.tracing.captures import Captures, Guard, refusing_host_randomness
from adamas.tracing.eager_context import (
    EagerContext,
    eager_context_for,
    eager_context_on,
    view_on,
)
from adamas.tracing.random_keys import Purpose, RandomKeys
from adamas.tracing.recompiling import ShapeCounter
from adamas.tracing.recorder import keyed, record
from adamas.tracing.step import CompiledStep, RecentItems, named_results
from adamas.tracing.tensors import Tensor, wrap
from adamas.tracing.trace import Trace
from adamas.tracing.trees import flatten, leaves_of, map_leaves, nesting_like
from adamas.tracing.views import default_dtype

_MAX_VERSIONS = 32
_NOT_ARRAYS = (Value, Weight, np.integer, np.bool_, str, type)
_PLAIN_SETTINGS = frozenset({int, bool, str, type(None)})
_FLOAT32 = np.dtype(np.float32)
_programs: RecentItems[Program] = RecentItems(_MAX_VERSIONS)
"""Functions that trace to the same graph share a program, as the calls of one `grad` do."""


@strict
def jit(function: Callable[..., Any] | None = None, *, seed: int | None = None) -> Callable[..., Any]:
    """Compile a function of ops, models and weights into fused kernels, for each new set of shapes.

    The function is called once with placeholders. It may call models, read and assign weights, and call
    `Trainer.minimize`. Those effects happen at every call of the result, in the order that they were written.
    The function sees its shapes, so nothing is padded for it. For sequences, use `pad_to_bucket`.

    Args:
        function: Its arguments and results may be nested in tuples, lists and dictionaries. Arrays, tensors
            and floats may change from call to call. Any other argument is static: each new value of it traces
            the function again, as does a change in a global or closure variable that the function names.
        seed: Makes its random ops repeat from one run of a script to the next. By default they follow the
            seed of the first model that it uses, if any. Without a function, `jit(seed=0)` is a decorator.

    Returns:
        A function with the same arguments. It returns tensors if any argument is one, and else NumPy arrays.

    Example:
        >>> model = ad.Sequential([ad.Input((3,)), ad.Dense(1)], seed=0)
        >>> trainer = ad.Trainer(model, ad.SGD(0.1))
        >>> @ad.jit
        ... def step(x, y):
        ...     loss = ((model(x) - y) ** 2).mean()
        ...     trainer.minimize(loss)
        ...     return loss
        >>> x, y = np.eye(3), np.ones((3, 1))
        >>> bool(step(x, y) > step(x, y))
        True
    """
    if function is None:
        return partial(jit, seed=seed)
    check_callable("jit", function)
    if seed is not None:
        function = keyed(function, RandomKeys(whole_number("seed", seed, 0), Purpose.FUNCTION))
    return compiled_by_shape(function, ShapeCounter())


def compiled_by_shape(function: Callable[..., Any], shapes: ShapeCounter | None = None) -> Callable[..., Any]:
    """Do the work of `jit`. Adamas's own functions need no `shapes`, which warns a user of too many."""
    versions: RecentItems[TracedFunction] = RecentItems(_MAX_VERSIONS)
    captures = Captures([])
    latest: TracedFunction | None = None
    """The version that the last call ran, if its arguments were just arrays, as this one's probably are."""

    @wraps(function)
    def compiled(*args: Any, **kwargs: Any) -> Any:
        nonlocal captures, latest
        version = latest
        if version and not kwargs and (results := version.fast_call(*args)) is not None:
            return version.nested(results)
        arguments = Arguments(args, kwargs)
        if arguments.are_traced:
            args, kwargs = map_leaves(as_traced, (args, kwargs))
            return function(*args, **kwargs)
        if captures.have_changed():
            versions.clear()
        version = versions.get(key := arguments.key)
        if version is not None and version.casts_arguments and not version.suits(arguments):
            version = versions.get(key := (key, *map(_unrounded_type, arguments.arrays)))
        if version is None or not version.is_current:
            with refusing_host_randomness(function, arguments.static):
                version = TracedFunction(function, arguments)
            if shapes:
                shapes.add(function, tuple(array.shape for array in arguments.arrays))
            versions[key] = version
            captures = Captures([function])
        latest = version if arguments.are_flat else None
        return version.run(arguments, captures.guards)

    return compiled


def check_callable(name: str, function: object) -> None:
    if not callable(function):
        raise AdamasError(f"{name} takes a function, but got a {type(function).__name__}.")


def _is_array(leaf: object) -> bool:
    return (hasattr(leaf, "__array__") or isinstance(leaf, float | list)) and not isinstance(
        leaf, _NOT_ARRAYS
    )


def as_traced(leaf: object) -> object:
    """Return an argument of a function that is called while another is being traced."""
    return as_value(leaf) if _is_array(leaf) else leaf


def _as_array(leaf: object) -> Any:
    return leaf if isinstance(leaf, Tensor) else numeric("An operand", leaf)


def _traced_type(array: Any) -> str:
    return array._view.dtype if isinstance(array, Tensor) else default_dtype(array)


def _unrounded_type(array: Any) -> str | None:
    """Return the type that holds a NumPy array's integers or float64 exactly, or None for any other."""
    if isinstance(array, Tensor):
        return None
    return "float64" if array.dtype == np.float64 else integer_type_of(array.dtype)


def _nonempty(array: Any) -> Any:
    if not array.size:
        raise AdamasError(
            f"A compiled function cannot take an empty array, as one of shape {array.shape} is."
        )
    return array


class Arguments:
    """The arguments of one call, sorted into arrays and static values."""

    key: Hashable
    """All that a trace depends on: the nesting, the shapes, the static values and the tensors' device."""
    arrays: Sequence[Any]
    """The NumPy arrays and the tensors, in the order of the leaves."""
    static: Sequence[object]
    tensor_context: EagerContext | None
    """The eager context of the tensors among them, if there are any."""
    are_flat: bool
    """Whether they are all arrays, which came by position."""
    are_traced = False
    """Whether the call is part of another function's trace, or of a network."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.tree = args, kwargs
        if CAPTURE.get() is not None:
            self.are_traced = True
            return
        leaves: list[Any] = []
        by_position: Any = flatten(args, leaves)
        by_keyword = flatten(kwargs, leaves) if kwargs else None
        arrays, static, signature, has_tensors = [], [], list[object](), False
        for leaf in leaves:
            if type(leaf) is np.ndarray and leaf.dtype is _FLOAT32:
                arrays.append(leaf)
                signature.append((leaf.shape, "float32"))
            elif isinstance(leaf, Value):
                self.are_traced = True
            elif type(leaf) not in _PLAIN_SETTINGS and _is_array(leaf):
                has_tensors |= isinstance(leaf, Tensor)
                arrays.append(array := _as_array(leaf))
                signature.append((array.shape, _traced_type(array)))
            else:
                static.append(leaf)
                signature.append((type(leaf), leaf))
        self.arrays, self.static = arrays, static
        self.tensor_context = eager_context_for(arrays) if has_tensors else None
        self.key = self.tensor_context, by_position, by_keyword, *signature
        self.are_flat = not (kwargs or static or has_tensors or any(by_position[1:]))
        if static and not self.are_traced:
            _check_hashable(static)


def _check_hashable(static: list[object]) -> None:
    for value in static:
        try:
            hash(value)
        except TypeError:
            raise AdamasError(
                f"An argument is an array or a hashable setting, but one is a {type(value).__name__}. "
                "Arrays may be nested in tuples, lists and plain dictionaries."
            ) from None


class TracedFunction:
    """A user's function, traced and compiled for the shapes and the static values of some arguments."""

    def __init__(self, function: Callable[..., Any], arguments: Arguments) -> None:
        trace = Trace()
        self._names = [f"argument {number}" for number in range(len(arguments.arrays))]
        self._dtypes = [np.dtype(_traced_type(array)) for array in arguments.arrays]
        triples = zip(self._names, map(_nonempty, arguments.arrays), self._dtypes, strict=True)
        inputs = iter([trace.input(name, array.shape, dtype.name) for name, array, dtype in triples])
        args, kwargs = map_leaves(lambda leaf: next(inputs) if _is_array(leaf) else leaf, arguments.tree)
        result_tree = record(trace, function, *args, **kwargs)
        results = named_results([leaf for leaf in leaves_of(result_tree) if leaf is not None])
        if not results and not trace.assigned:
            raise AdamasError(f"The function {getattr(function, '__name__', function)} gave no array.")
        self._result_types = {name: (value.shape, value.dtype) for name, value in results.items()}
        self._returns_tensors = arguments.tensor_context is not None
        self._context = _common_context(arguments.tensor_context, trace)
        self._is_streamed = self._context.device.name != "cpu" and not self._returns_tensors
        """Whether arrays travel to a GPU and back as one step's entries, which allocates nothing there."""
        self.casts_arguments: dict[int, str | None] = {}
        """The `_unrounded_type` of each argument that the function casts to integers, by its number."""
        self.step = self._compile(trace, results, arguments.arrays)
        self.nested = nesting_like(result_tree)
        """Puts the results in the tuples, lists and dictionaries that the function returned."""
        self.fast_call: Callable[..., list[Array] | None] = lambda *_: None
        """Makes a whole call in native code, from the arrays to the results, or else returns None."""
        self._captures = Captures(arguments.static, passed_to=function)
        self._slow_runs = 0

    @property
    def is_current(self) -> bool:
        return self.step.is_current and not self._captures.have_changed()

    def suits(self, arguments: Arguments) -> bool:
        """Return whether arguments with the same key also have the types that this version casts."""
        return all(_unrounded_type(arguments.arrays[n]) == dtype for n, dtype in self.casts_arguments.items())

    @outside_user_code
    def _compile(self, trace: Trace, results: dict[str, Value], arrays: Sequence[Any]) -> CompiledStep:
        per_step = [*self._names, *results] if self._is_streamed else []
        computation = trace.checked_computation(results, per_step=per_step)
        computation = replace(computation, writes=self._reading_integers(computation.writes, arrays))
        return CompiledStep(trace, computation, trace.device or self._context.device, _programs)

    def _reading_integers(self, writes: Mapping[str, Value], arrays: Sequence[Any]) -> Mapping[str, Value]:
        """Pass an array as it is if the function casts it to integers, and else as float32."""
        types, exact = types_read(writes.values()), {}
        for number, (name, array) in enumerate(zip(self._names, arrays, strict=True)):
            if types[argument := parameter(name, array.shape)].intersection(INTEGERS):
                dtype = self.casts_arguments[number] = _unrounded_type(array)
                if dtype is not None:
                    self._dtypes[number] = np.dtype(dtype)
                    exact[argument] = as_float(parameter(name, array.shape, dtype))
        if not exact:
            return writes
        return dict(zip(writes, without_detours(substitute(writes.values(), exact)), strict=True))

    def run(self, arguments: Arguments, guards: Sequence[Guard] | None = None) -> Any:
        """Run the step. If `guards` are given, later calls may go straight to `fast_call` while they hold."""
        if self._returns_tensors:
            results: Sequence[Array | Tensor] = self._run_on_tensors(arguments.arrays)
        else:
            arrays = list(map(_in_c_order, arguments.arrays, self._dtypes))
            if (fast_results := self.fast_call(*arrays)) is not None:
                return self.nested(fast_results)
            results = self._run_on_arrays(arrays, guards)
        if not self._slow_runs:
            for owner in owners_of(self.step.assigned.values()):
                owner.provenance.weights_assigned(by_training=True)
        self._slow_runs += 1
        return self.nested(results)

    def _run_on_arrays(self, given: Sequence[Array], guards: Sequence[Guard] | None) -> list[Array]:
        arguments = dict(zip(self._names, given, strict=True))
        results = {name: np.empty(*shape_and_type) for name, shape_and_type in self._result_types.items()}
        arrays = arguments | results
        self.step.run({name: array[None] for name, array in arrays.items()} if self._is_streamed else arrays)
        # It is made again, ever more rarely, in case something such as a fork has left it declining for good.
        if guards is not None and not self._is_streamed and self._slow_runs.bit_count() <= 1:
            guards = [(CAPTURE.get, None), *guards, *self._captures.guards]
            unconverted = {self._names[number] for number in self.casts_arguments}
            self.fast_call = self.step.fast_call(arguments, results, guards, unconverted) or self.fast_call
        return list(results.values())

    def _run_on_tensors(self, given: Sequence[Array | Tensor]) -> list[Tensor]:
        context = self._context
        triples = zip(self._names, given, self._dtypes, strict=True)
        arrays = {
            name: context.device.share(_in_c_order(np.asarray(array), dtype))  # No tensor holds float64.
            if dtype == np.float64
            else context.for_program(view_on(context, array, type_name(dtype)))
            for name, array, dtype in triples
        }
        results = {
            name: context.empty(*shape_and_type) for name, shape_and_type in self._result_types.items()
        }
        self.step.run(arrays | {name: context.for_program(view) for name, view in results.items()})
        return [wrap(context, view) for view in results.values()]


def _in_c_order(array: Array, dtype: np.dtype[Any]) -> Array:
    if array.dtype is dtype and array.flags.c_contiguous:
        return array
    with np.errstate(over="ignore"):
        return array.astype(dtype, order="C")


def _common_context(of_tensors: EagerContext | None, trace: Trace) -> EagerContext:
    """Return the context of the device to run on. NumPy arrays go to the weights, but tensors do not."""
    if trace.device is None:
        return of_tensors or eager_context_on("cpu")
    if of_tensors and of_tensors.device.name != trace.device.name:
        raise AdamasError(
            f"A tensor is on {of_tensors.device.name}, but the weights are on {trace.device.name}. "
            "Move the tensor or the model with to()."
        )
    return eager_context_on(trace.device.name)
