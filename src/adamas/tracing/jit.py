"""`jit`: calling a user's function once with placeholders, and running what it did as a compiled step."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial, wraps
from typing import Any

import numpy as np

from adamas.arguments import strict, whole_number
from adamas.data.numbers import numeric
from adamas.devices.base import Array, Program
from adamas.errors import AdamasError
from adamas.graph.value import CAPTURE, Value, as_value
from adamas.nn.user_code import outside_user_code
from adamas.nn.weight_store import owners_of
from adamas.nn.weights import Weight
from adamas.tracing.captures import Captures
from adamas.tracing.eager_context import (
    EagerContext,
    eager_context_for,
    eager_context_on,
    view_on,
)
from adamas.tracing.random_keys import Purpose, RandomKeys
from adamas.tracing.recorder import keyed, record
from adamas.tracing.step import CompiledStep, RecentItems, Trace, named_results
from adamas.tracing.tensors import Tensor, wrap
from adamas.tracing.trees import flatten, leaves_of, map_leaves

_MAX_VERSIONS = 32
_NOT_ARRAYS = (Value, Weight, np.integer, np.bool_, str, type)
_FLOAT32 = np.dtype(np.float32)
_programs: RecentItems[Program] = RecentItems(_MAX_VERSIONS)
"""Functions that trace to the same graph share a program, as the calls of one `grad` do."""


@strict
def jit(function: Callable[..., Any] | None = None, *, seed: int | None = None) -> Callable[..., Any]:
    """Compile a function of ops, models and weights into fused kernels, for each new set of shapes.

    The function is called once with placeholders. It may call models, read and assign weights, and call
    `Trainer.minimize`. Those effects happen at every call of the result, in the order that they were written.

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
    if function is None and seed is not None:
        return partial(jit, seed=seed)
    check_callable("jit", function)
    assert function is not None
    if seed is not None:
        function = keyed(function, RandomKeys(whole_number("seed", seed, 0), Purpose.FUNCTION))
    versions: RecentItems[tuple[TracedFunction, Captures]] = RecentItems(_MAX_VERSIONS)
    captures = Captures([])

    @wraps(function)
    def compiled(*args: Any, **kwargs: Any) -> Any:
        nonlocal captures
        arguments = Arguments(args, kwargs)
        if arguments.are_traced:
            args, kwargs = map_leaves(as_traced, (args, kwargs))
            return function(*args, **kwargs)
        if captures.have_changed():
            versions.clear()
        version = versions.get(arguments.key)
        if version is None or not version[0].step.is_current or version[1].have_changed():
            traced = TracedFunction(function, arguments)
            version = versions[arguments.key] = traced, Captures(arguments.static, passed_to=function)
            captures = Captures([function])
        return version[0].run(arguments)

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
    static: Sequence[object] = ()
    tensor_context: EagerContext | None = None
    """The eager context of the tensors among them, if there are any."""
    are_traced = False
    """Whether the call is part of another function's trace, or of a network."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.tree = args, kwargs
        if CAPTURE.get() is not None:
            self.are_traced = True
            return
        shapes = [arg.shape for arg in args if type(arg) is np.ndarray and arg.dtype is _FLOAT32]
        if len(shapes) == len(args) and not kwargs:
            self.arrays, self.key = args, tuple(shapes)
        else:
            self._sort_leaves()

    def _sort_leaves(self) -> None:
        leaves: list[Any] = []
        structure = flatten(self.tree, leaves)
        arrays, static, signature = [], [], list[object]()
        for leaf in leaves:
            if isinstance(leaf, Value):
                self.are_traced = True
            elif _is_array(leaf):
                arrays.append(_as_array(leaf))
                signature.append((arrays[-1].shape, arrays[-1].dtype.kind == "b"))
            else:
                static.append(leaf)
                signature.append((type(leaf), leaf))
        self.arrays, self.static, self.tensor_context = arrays, static, eager_context_for(arrays)
        self.key = self.tensor_context, structure, *signature
        are_numbers = not static and not self.tensor_context and all(a.dtype.kind != "b" for a in arrays)
        if are_numbers and structure == flatten((tuple(arrays), {}), []):
            self.key = tuple(array.shape for array in arrays)  # The same key as if they were float32.
        if not self.are_traced:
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
        self._dtypes = [np.dtype(bool) if array.dtype.kind == "b" else _FLOAT32 for array in arguments.arrays]
        triples = zip(self._names, map(_nonempty, arguments.arrays), self._dtypes, strict=True)
        inputs = iter([trace.input(name, array.shape, dtype.name) for name, array, dtype in triples])
        args, kwargs = map_leaves(lambda leaf: next(inputs) if _is_array(leaf) else leaf, arguments.tree)
        self._result_tree = record(trace, function, *args, **kwargs)
        results = named_results([leaf for leaf in leaves_of(self._result_tree) if leaf is not None])
        if not results and not trace.assigned:
            raise AdamasError(f"The function {getattr(function, '__name__', function)} gave no array.")
        self._result_types = {name: (value.shape, value.dtype) for name, value in results.items()}
        self._returns_tensors = arguments.tensor_context is not None
        self._context = _common_context(arguments.tensor_context, trace)
        self._is_streamed = self._context.device.name != "cpu" and not self._returns_tensors
        """Whether arrays travel to a GPU and back as one step's entries, which allocates nothing there."""
        self.step = self._compile(trace, results)
        self._has_run = False

    @outside_user_code
    def _compile(self, trace: Trace, results: dict[str, Value]) -> CompiledStep:
        per_step = [*self._names, *results] if self._is_streamed else []
        computation = trace.checked_computation(results, per_step=per_step)
        return CompiledStep(trace, computation, trace.device or self._context.device, _programs)

    def run(self, arguments: Arguments) -> Any:
        run = self._run_on_tensors if self._returns_tensors else self._run_on_arrays
        results = run(arguments.arrays)
        if not self._has_run:
            self._has_run = True
            for owner in owners_of(self.step.assigned.values()):
                owner.provenance.weights_assigned(by_training=True)
        if type(self._result_tree) is Value:
            return results[0]
        remaining = iter(results)
        return map_leaves(lambda leaf: leaf if leaf is None else next(remaining), self._result_tree)

    def _run_on_arrays(self, given: Sequence[Array]) -> list[Array]:
        arrays = {}
        for name, array, dtype in zip(self._names, given, self._dtypes, strict=True):
            if array.dtype is not dtype or not array.flags.c_contiguous:
                with np.errstate(over="ignore"):
                    array = array.astype(dtype, order="C")
            arrays[name] = array
        results = {name: np.empty(*shape_and_type) for name, shape_and_type in self._result_types.items()}
        arrays |= results
        self.step.run({name: array[None] for name, array in arrays.items()} if self._is_streamed else arrays)
        return list(results.values())

    def _run_on_tensors(self, given: Sequence[Array | Tensor]) -> list[Tensor]:
        context = self._context
        views = {name: view_on(context, array) for name, array in zip(self._names, given, strict=True)}
        results = {
            name: context.empty(*shape_and_type) for name, shape_and_type in self._result_types.items()
        }
        self.step.run({name: context.for_program(view) for name, view in (views | results).items()})
        return [wrap(context, view) for view in results.values()]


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
