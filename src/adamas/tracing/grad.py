"""`grad`: differentiating a user's function."""

import itertools
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import wraps
from typing import Any

from adamas.arguments import are_whole_numbers, strict
from adamas.errors import AdamasError
from adamas.graph.composites import expand
from adamas.graph.gradients import gradients
from adamas.graph.value import Value, as_float, name_of, parameter
from adamas.graph.walk import substitute
from adamas.nn.user_code import as_scalar, outside_user_code
from adamas.nn.weights import ACTIVE_TRACE, Weight
from adamas.tracing.jit import Arguments, TracedFunction, as_traced, check_callable
from adamas.tracing.step import Trace
from adamas.tracing.trees import map_leaves

_serials = itertools.count()


@strict
def grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, *, with_value: bool = False
) -> Callable[..., Any]:
    """Return a function that computes the gradient of `function`.

    It is traced at every call, so put it under `jit` if it is called often.

    Args:
        function: A function of ops, models and weights that returns one number.
        argnums: The position of the argument to differentiate by, or several, which give a tuple. If it
            holds weights, such as `model.weights`, their use in the model counts too.
        with_value: Whether to return `(value, gradient)`.

    Returns:
        A function with the same arguments. A gradient has its argument's nesting and shapes.

    Example:
        >>> ad.grad(lambda x: (x**2).sum())(np.array([1.0, 3.0]))
        array([2., 6.], dtype=float32)
    """
    check_callable("grad", function)
    places = list(argnums) if isinstance(argnums, Sequence) else [argnums]
    if not places or not are_whole_numbers(places) or min(places) < 0 or len(set(places)) < len(places):
        raise AdamasError(f"argnums must be an argument's place, or several, but is {argnums!r}.")

    @wraps(function)
    def differentiate(*args: Any, **kwargs: Any) -> Any:
        value, by_place = _value_and_gradients(function, places, list(args), kwargs)
        gradient = by_place if isinstance(argnums, Sequence) else by_place[0]
        return (value, gradient) if with_value else gradient

    @wraps(function)
    def compiled(*args: Any, **kwargs: Any) -> Any:
        if max(places) >= len(args):
            raise AdamasError(
                f"The gradient is by argument {max(places)}, but only {len(args)} came by position."
            )
        args = tuple(map_leaves(_int_as_float, arg) if n in places else arg for n, arg in enumerate(args))
        arguments = Arguments(args, kwargs)
        if arguments.are_traced:
            args, kwargs = map_leaves(as_traced, (args, kwargs))
            return differentiate(*args, **kwargs)
        return TracedFunction(differentiate, arguments).run(arguments)

    return compiled


def _int_as_float(leaf: Any) -> object:
    return float(leaf) if are_whole_numbers([leaf]) else leaf


def _value_and_gradients(
    function: Callable[..., Any], places: list[int], args: list[Any], kwargs: dict[str, Any]
) -> tuple[Value, tuple[Any, ...]]:
    trace = ACTIVE_TRACE.get()
    variables: list[Value] = []
    originals: list[Value] = []

    by_weight: dict[Weight, Value] = {}

    def as_variable(leaf: object) -> Value:
        if isinstance(leaf, Weight) and leaf in by_weight:
            return by_weight[leaf]
        # Each is a new parameter, so that nothing else which equals the argument is differentiated too.
        originals.append(as_float(leaf))
        variables.append(parameter(f"variable {next(_serials)}", originals[-1].shape))
        if isinstance(trace, Trace):
            trace.has_gradients = True
            trace.define(variables[-1], originals[-1])  # The function may assign it to a weight.
            if isinstance(leaf, Weight):
                by_weight[leaf] = variables[-1]
                reading.enter_context(trace.reading_as(leaf, variables[-1]))
        return variables[-1]

    with ExitStack() as reading:
        for place in sorted(places):
            args[place] = map_leaves(as_variable, args[place])
        result = as_scalar(
            function(*args, **kwargs), "grad needs a function that gives one number, but it gave"
        )
    value, *by_variable = _differentiated(result, variables, originals)
    by_name = dict(zip(map(name_of, variables), by_variable, strict=True))
    return value, tuple(map_leaves(lambda leaf: by_name[name_of(leaf)], args[place]) for place in places)


@outside_user_code
def _differentiated(result: Value, variables: list[Value], originals: list[Value]) -> list[Value]:
    (result,) = expand([result], training=False)
    return substitute([result, *gradients(result, variables)], dict(zip(variables, originals, strict=True)))
