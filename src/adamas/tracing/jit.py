"""`jit` and `grad`: a function of ops is called with stand-ins, and what it did becomes a program."""

import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache, wraps
from typing import Any

import numpy as np

from adamas.arguments import strict, whole_numbers
from adamas.compiler.plan import Computation
from adamas.devices.base import Memory, Program
from adamas.devices.cache import building
from adamas.devices.eager import Strided, dense
from adamas.errors import AdamasError
from adamas.graph.composites import expand
from adamas.graph.gradients import gradients
from adamas.graph.value import CAPTURE, Value, as_float, as_value, describe, parameter
from adamas.graph.walk import substitute, topological
from adamas.nn.user_code import trace
from adamas.tracing import trees
from adamas.tracing.captures import Captures
from adamas.tracing.eager_context import EagerContext, eager_context_on, outside_user_code
from adamas.tracing.tensors import Tensor, eager_context_for, view_on, wrap

_MOST_PROGRAMS = 32
_serials = itertools.count()


@strict
def jit(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` as fused kernels, compiled for each new set of shapes.

    Arrays, tensors and floats may change from call to call. Any other argument is a setting, for each value
    of which it is traced again. It is also traced again when a global or closure variable that it names
    has changed. That compiles again for a number, so pass numbers that change often as arguments.
    """
    _check_callable("jit", function)
    traced: dict[Hashable, tuple[_Traced, Captures]] = {}
    captures = Captures([])

    @wraps(function)
    def compiled(*args: Any, **kwargs: Any) -> Any:
        nonlocal captures
        if _is_being_traced(args, kwargs):
            args, kwargs = trees.mapped(_as_stand_in, (args, kwargs))
            return function(*args, **kwargs)
        call = _Call(args, kwargs)
        if captures.have_changed():
            traced.clear()
        if (found := traced.get(key := call.key)) is None or found[1].have_changed():
            if len(traced) >= _MOST_PROGRAMS:
                traced.clear()
            found = traced[key] = (
                call.traced(function, keep=True),
                Captures(call.settings, passed_to=function),
            )
            captures = Captures([function])
        return call.run(found[0])

    return compiled


@strict
def grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, *, with_value: bool = False
) -> Callable[..., Any]:
    """A function that gives the gradient of `function`'s one number, with respect to an argument or several.

    `with_value` makes it give `(value, gradient)`. It is traced at every call, unless it is inside `jit`.
    """
    _check_callable("grad", function)
    numbers = list(argnums) if isinstance(argnums, Sequence) else [argnums]
    if not numbers or not whole_numbers(numbers) or min(numbers) < 0 or len(set(numbers)) < len(numbers):
        raise AdamasError(f"argnums must be an argument's place, or several, but is {argnums!r}.")

    def differentiated(*args: Any, **kwargs: Any) -> Any:
        # Each stand-in is a new parameter, so that nothing else which equals it is differentiated too.
        serial, actual = next(_serials), []

        def stand_in(leaf: object) -> Value:
            actual.append(value := as_float(leaf))
            return parameter(f"variable {serial} {len(actual)}", value.shape)

        own = [
            trees.mapped(stand_in, each) if number in numbers else each for number, each in enumerate(args)
        ]
        result = function(*own, **kwargs)
        if isinstance(result, list | tuple | dict) or result is None or as_value(result).shape != ():
            got = (
                f"shape {describe(result.shape)}"
                if isinstance(result, Value)
                else f"a {type(result).__name__}"
            )
            raise AdamasError(f"grad needs a function that gives one number, but it gave {got}. Sum it.")
        variables = [leaf for each in sorted(numbers) for leaf in trees.leaves(own[each])]
        value, *slopes = _slopes(as_float(result), variables, actual)
        by_name = {variable.attrs["name"]: slope for variable, slope in zip(variables, slopes, strict=True)}
        found = tuple(trees.mapped(lambda leaf: by_name[leaf.attrs["name"]], own[each]) for each in numbers)
        gradient = found if isinstance(argnums, Sequence) else found[0]
        return (value, gradient) if with_value else gradient

    @wraps(function)
    def compiled(*args: Any, **kwargs: Any) -> Any:
        if max(numbers) >= len(args):
            raise AdamasError(
                f"The gradient is by argument {max(numbers)}, but only {len(args)} came by position."
            )
        if _is_being_traced(args, kwargs):
            args, kwargs = trees.mapped(_as_stand_in, (args, kwargs))
            return differentiated(*args, **kwargs)
        floats = [trees.mapped(_as_float, each) if n in numbers else each for n, each in enumerate(args)]
        call = _Call(tuple(floats), kwargs)
        return call.run(call.traced(wraps(function)(differentiated), keep=False))

    return compiled


@outside_user_code
def _slopes(result: Value, variables: list[Value], actual: list[Value]) -> list[Value]:
    (result,) = expand([result], training=False)
    return substitute([result, *gradients(result, variables)], dict(zip(variables, actual, strict=True)))


def _check_callable(name: str, function: object) -> None:
    if not callable(function):
        raise AdamasError(f"{name} takes a function, but got a {type(function).__name__}.")


def _is_being_traced(*given: object) -> bool:
    return CAPTURE.get() is not None or any(isinstance(leaf, Value) for leaf in trees.leaves(given))


def _is_array(leaf: object) -> bool:
    is_setting = isinstance(leaf, Value | np.integer | np.bool_ | str | type)
    return not is_setting and (isinstance(leaf, float | list) or hasattr(leaf, "__array__"))


def _as_stand_in(leaf: object) -> object:
    return as_value(leaf) if _is_array(leaf) else leaf


def _as_float(leaf: Any) -> object:
    return float(leaf) if whole_numbers([leaf]) else leaf


@dataclass(frozen=True)
class _Traced:
    program: Program
    captured: dict[str, Memory]
    results: Any
    """A nest of the names that the program writes, and of None."""
    writes: dict[str, Value]


class _Call:
    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._given = args, kwargs
        self._leaves = list(trees.leaves(self._given))
        self._theirs = eager_context_for(self._leaves)
        self._shop = self._theirs or eager_context_on("cpu")
        self._views = {
            f"argument {n}": self._view(leaf) for n, leaf in enumerate(self._leaves) if _is_array(leaf)
        }

    def _view(self, given: object) -> Strided:
        view = view_on(self._shop, given)
        if not view.size:
            raise AdamasError(
                f"A compiled function cannot take an empty array, as one of shape {view.shape} is."
            )
        return view

    @property
    def settings(self) -> list[object]:
        return [leaf for leaf in self._leaves if not _is_array(leaf)]

    @property
    def key(self) -> Hashable:
        arrays = ((name, view.shape, view.dtype) for name, view in self._views.items())
        settings = [(type(leaf), leaf) for leaf in self.settings]
        for kind, setting in settings:
            try:
                hash(setting)
            except TypeError:
                raise AdamasError(
                    f"An argument is an array or a hashable setting, but one is a {kind.__name__}. "
                    "Arrays may be nested in tuples, lists and plain dictionaries."
                ) from None
        return self._shop, trees.outline(self._given), *arrays, *settings

    def _memory(self, view: Strided) -> Memory:
        is_in_c_order = all(
            n == 1 or a == b for n, a, b in zip(view.shape, view.strides, dense(view.shape), strict=True)
        )
        memory = self._shop.eager.for_program(view) if is_in_c_order else None
        return self._shop.eager.for_program(self._shop.copy(view)) if memory is None else memory

    def traced(self, function: Callable[..., Any], *, keep: bool) -> _Traced:
        """To `keep` it, arrays from outside are copied, so that it never sees half of a change to them."""
        captured: dict[str, Memory] = {}
        places, writes = itertools.count(), dict[str, Value]()

        parameters, serial = list[tuple[Value, Value]](), next(_serials)

        def standing_for(name: str, view: Strided) -> Value:
            own = parameter(f"{name} of call {serial}", view.shape, view.dtype)
            parameters.append((own, parameter(name, view.shape, view.dtype)))
            return own

        def stand_in(leaf: object) -> object:
            view = self._views.get(name := f"argument {next(places)}")
            return leaf if view is None else standing_for(name, view)

        def capture(array: object) -> Value:
            view = self._view(array.numpy() if isinstance(array, Tensor) and not self._theirs else array)
            captured[name := f"captured {len(captured)}"] = self._memory(
                self._shop.copy(view) if keep else view
            )
            return standing_for(name, view)

        def written(leaf: object) -> str | None:
            if leaf is None:
                return None
            writes[name := f"result {len(writes)}"] = as_value(leaf)
            return name

        @wraps(function)
        def called() -> Any:
            args, kwargs = trees.mapped(stand_in, self._given)
            return trees.mapped(written, function(*args, **kwargs))

        token = CAPTURE.set(capture)
        try:
            results = trace("function", called)
        finally:
            CAPTURE.reset(token)
        if not writes:
            raise AdamasError(f"The function {getattr(function, '__name__', function)} gave no array.")
        return _Traced(_program(self._shop, *_closed(writes.values(), parameters)), captured, results, writes)

    @outside_user_code
    def run(self, traced: _Traced) -> Any:
        shop = self._shop
        outs = {name: shop.empty(value.shape, value.dtype) for name, value in traced.writes.items()}
        arrays = {name: self._memory(view) for name, view in (self._views | outs).items()}
        traced.program.run(traced.captured | arrays, 1)

        def result(name: str | None) -> object:
            if name is None:
                return None
            return wrap(shop, outs[name]) if self._theirs else shop.eager.to_host(outs[name])

        return trees.mapped(result, traced.results)


@outside_user_code
def _closed(results: Iterable[Value], parameters: list[tuple[Value, Value]]) -> list[Value]:
    """In terms of parameters that are the same for every call, once it is known that they need no others."""
    results, known = list(results), dict(parameters)
    if any(value.op == "parameter" and value not in known for value in topological(results)):
        raise AdamasError("The function uses a value from another call, or from a network. Pass it arrays.")
    return substitute(results, known)


@outside_user_code
@lru_cache(maxsize=_MOST_PROGRAMS)
def _program(shop: EagerContext, *results: Value) -> Program:
    writes = {f"result {n}": value for n, value in enumerate(expand(results, training=False))}
    with building:
        return shop.device.build(Computation(writes, 1))
