"""`grad`: differentiating a user's function."""

import itertools
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import wraps
from typing import Any

from adamas.arguments import are_whole_numbers, strict
from adamas.errors import AdamasError
from adamas.graph import draws
from adamas.graph.composites import expand
from adamas.graph.dtypes import INTEGERS
from adamas.graph.gradients import gradients
from adamas.graph.value import Value, as_float, as_value, parameter
from adamas.graph.walk import dependents, substitute, topological
from adamas.nn.user_code import as_scalar, outside_user_code
from adamas.nn.weights import ACTIVE_TRACE, Weight
from adamas.tracing.jit import Arguments, TracedFunction, as_traced, check_callable
from adamas.tracing.trace import Trace
from adamas.tracing.trees import leaves_of, map_leaves

_serials = itertools.count()


@strict
def grad(
    function: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    *,
    with_value: bool = False,
    has_aux: bool = False,
) -> Callable[..., Any]:
    """Return a function that computes the gradient of `function`.

    Gradients nest to any order. It is traced at every call, so put it under `jit` if it is called often.

    Args:
        function: A function of ops, models and weights that returns one number.
        argnums: The position of the argument to differentiate by, or several, which give a tuple. If it
            holds weights, such as `model.weights`, their use in the model counts too.
        with_value: Whether to return `(value, gradient)`.
        has_aux: Whether `function` returns a pair, of the number and any other results. As in JAX, the
            gradient then comes as `(gradient, others)`, or as `((value, others), gradient)`.

    Returns:
        A function with the same arguments. A gradient has its argument's nesting and shapes.

    Example:
        >>> ad.grad(lambda x: (x**2).sum())(np.array([1.0, 3.0]))
        array([2., 6.], dtype=float32)
        >>> ad.grad(lambda x: ((x**2).sum(), x**2), has_aux=True)(np.array([1.0, 3.0]))
        (array([2., 6.], dtype=float32), array([1., 9.], dtype=float32))
    """
    if isinstance(function, Value):
        raise AdamasError(
            "grad takes a function, and not its result: write grad(lambda x: model(x).sum())(x)."
        )
    check_callable("grad", function)
    places = list(argnums) if isinstance(argnums, Sequence) else [argnums]
    if not places or not are_whole_numbers(places) or min(places) < 0 or len(set(places)) < len(places):
        raise AdamasError(f"argnums must be an argument's place, or several, but is {argnums!r}.")

    @wraps(function)
    def differentiate(*args: Any, **kwargs: Any) -> Any:
        value, others, by_place = _value_and_gradients(function, places, has_aux, list(args), kwargs)
        gradient = tuple(by_place) if isinstance(argnums, Sequence) else by_place[0]
        if has_aux:
            return ((value, others), gradient) if with_value else (gradient, others)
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
    function: Callable[..., Any], places: list[int], has_aux: bool, args: list[Any], kwargs: dict[str, Any]
) -> tuple[Value, Any, list[Any]]:
    """Return the function's number, its other results, and the gradient for each place."""
    trace = ACTIVE_TRACE.get()
    by_weight: dict[Weight, Value] = {}
    # An outer `grad` hands its function a variable for each weight, which stands for that weight here too.
    stands_for = (
        {id(trace.read(weight)): weight for weight in trace.names} if isinstance(trace, Trace) else {}
    )

    def as_variable(leaf: object) -> Value:
        leaf = stands_for.get(id(leaf), leaf)
        if isinstance(leaf, Weight) and leaf in by_weight:
            return by_weight[leaf]
        if isinstance(leaf, Value) and leaf.dtype in INTEGERS:
            raise AdamasError(
                f'An argument of {leaf.dtype} has no gradient. Convert it with astype("float32").'
            )
        # Each is a numbered copy, so that nothing else which equals the argument is differentiated too.
        original = as_float(leaf)
        variable = Value("cast", (original,), original.shape, "float32", variable=next(_serials))
        if isinstance(trace, Trace):
            trace.has_gradients = True
            if isinstance(leaf, Weight):
                by_weight[leaf] = variable
                reading.enter_context(trace.reading_as(leaf, variable))
        return variable

    with ExitStack() as reading:
        variables = [map_leaves(as_variable, args[place]) for place in places]
        for place, variable in zip(places, variables, strict=True):
            args[place] = map_leaves(lambda leaf: leaf, variable)  # The function may change its lists.
        serial = next(_serials)
        result, others = _pair(function(*args, **kwargs)) if has_aux else (function(*args, **kwargs), ())
        result = as_scalar(result, "grad needs a function that gives one number, but it gave")
        outputs = [result, *(as_value(leaf) for leaf in leaves_of(others) if leaf is not None)]
    # A gradient inside the function may rightly be constant, as that of a linear model is.
    if isinstance(trace, Trace) and trace.names and next(_serials) == serial + 1:
        _check_reaches(result, leaves_of(variables))
    found = iter(_differentiated(outputs, leaves_of(variables)))
    value, others, by_place = map_leaves(
        lambda leaf: None if leaf is None else next(found), (result, others, variables)
    )
    return value, others, by_place


def _pair(results: object) -> tuple[Any, Any]:
    if not isinstance(results, tuple | list) or len(results) != 2:
        raise AdamasError("With has_aux=True, the function must return a pair: one number, and the rest.")
    return results[0], results[1]


@outside_user_code
def _check_reaches(result: Value, variables: list[Value]) -> None:
    """Refuse the ways of using a model that would give a gradient of 0 by mistake."""
    if set(variables).isdisjoint(topological([result])):
        raise AdamasError(
            "The function's result does not depend on the argument that grad differentiates by. Call the "
            "model inside it, as in grad(lambda x: model(x).sum())(x). Use model(x) and model.weights, "
            "since predict and get_weights give constants."
        )


@outside_user_code
def _differentiated(outputs: list[Value], variables: list[Value]) -> list[Value]:
    """Return the outputs, and then each variable's gradient of the first."""
    stand_ins = _stand_ins_in_network(outputs, variables)
    expanded = expand(substitute([*outputs, *variables], stand_ins), training=False)
    outputs, variables = expanded[: len(outputs)], expanded[len(outputs) :]
    # Without the copies, what the function has in common with the rest of the step is computed once.
    originals = {variable: variable.inputs[0] for variable in variables}
    found = substitute([*outputs, *gradients(outputs[0], variables)], originals)
    return substitute(found, {new: old for old, new in stand_ins.items()}) if stand_ins else found


def _stand_ins_in_network(outputs: list[Value], variables: list[Value]) -> dict[Value, Value]:
    """Return parameters for a network's earlier values and draws, which must not go into inference mode."""
    order = topological([*outputs, *variables])
    inside = dependents(order, variables)
    if any(value.op == "call" or value.is_masked for value in inside):
        raise AdamasError(
            "In a network, grad goes through ops, but not through layers, models or masks. Take this "
            "gradient in a step of your own, under jit or in fit(step=)."
        )
    kept = (value for value in order if value.op in draws.OPS or (value.has_rows and value not in inside))
    return {value: parameter(f"kept {next(_serials)}", value.shape, value.dtype) for value in kept}
