"""`grad`, and the ops that change a gradient."""

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from itertools import accumulate, pairwise
from typing import Any

from keras.src import tree
from keras.src.backend.common import KerasVariable
from keras.src.backend.common.backend_utils import standardize_argnums

from adamas.errors import AdamasError
from adamas.graph import ops, primitives
from adamas.graph.value import Value, as_float, constant
from keras_adamas.src.dtypes import is_float
from keras_adamas.src.marks import Mark, Rule
from keras_adamas.src.operands import convert_to_tensor, value_of, wrap
from keras_adamas.src.tape import GradientTape, detached, is_recording
from keras_adamas.src.tensor import Tensor

Function = Callable[..., Any]


def stop_gradient(variable: Any) -> Tensor:
    return detached(convert_to_tensor(variable))


def remat(f: Function) -> Function:
    """The compiler itself decides what to keep for the backward pass."""
    return f


def grad(f: Function, argnums: int | Sequence[int] = 0) -> Function:
    def as_source(x: Any) -> Any:
        # A copy, so that another argument which is the same tensor is not differentiated too.
        return x if isinstance(x, KerasVariable) else convert_to_tensor(x).__copy__()

    def gradient(*args: Any, **kwargs: Any) -> Any:
        places = standardize_argnums(argnums, len(args))
        with GradientTape(watch_accessed_variables=False) as tape:
            sources = {place: tree.map_structure(as_source, args[place]) for place in places}
            tape.watch(sources)
            read = tree.map_structure(convert_to_tensor, sources)
            result = f(*(read.get(place, arg) for place, arg in enumerate(args)), **kwargs)
        found = tape.gradient(convert_to_tensor(result), sources, unconnected_gradients="zero")
        return found[places[0]] if isinstance(argnums, int) else tuple(found[place] for place in places)

    return gradient


def custom_gradient(fun: Function) -> Function:
    def as_argument(x: Any) -> Any:
        if not hasattr(x, "dtype") and not isinstance(x, float):
            return x
        x = convert_to_tensor(x)
        return Tensor(Mark(None).on(x.value), x.dtype) if is_recording() else x

    @wraps(fun)
    def call(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = tree.map_structure(as_argument, (args, kwargs))
        arguments = [x.value if isinstance(x, Tensor) else None for x in tree.flatten(args)]
        outputs, gradient_function = fun(*args, **kwargs)
        if not is_recording():
            return outputs
        results = [convert_to_tensor(y) for y in tree.flatten(outputs)]
        places = [n for n, x in enumerate(arguments) if x is not None and x.dtype == "float32"]
        inputs = [x for x in arguments if x is not None and x.dtype == "float32"]

        def rule(upstream: Value) -> list[Value]:
            given = tree.pack_sequence_as(outputs, _unpacked(upstream, results))
            found = tree.flatten(_call_with_upstream(gradient_function, args, given))
            if len(found) != len(arguments):
                raise AdamasError(
                    f"The function has {len(arguments)} arguments, but its custom gradient gave {len(found)}."
                )
            return [upstream, *(_as_gradient(found[n], x) for n, x in zip(places, inputs, strict=True))]

        # The results are packed into one value, so that the rule gets all their gradients at once.
        packed = _packed([as_float(y.value) for y in results if is_float(y.dtype)])
        sources = (Value("stop_gradient", (packed,), packed.shape, "float32"), *inputs)
        node = Value("custom_gradient", sources, packed.shape, "float32", rule=Rule(rule))
        return tree.pack_sequence_as(outputs, _unpacked(node, results))

    return call


def _packed(values: list[Value]) -> Value:
    return values[0] if len(values) == 1 else ops.concatenate([x.reshape(-1) for x in values])


def _unpacked(packed: Value, like: list[Tensor]) -> list[Tensor]:
    """Undo `_packed`. The tensors in `like` that are not floats stay as they are."""
    floats = [y for y in like if is_float(y.dtype)]
    bounds = pairwise(accumulate((y.size for y in floats), initial=0))
    parts = iter([packed] if len(floats) == 1 else [packed[start:stop] for start, stop in bounds])
    return [wrap(primitives.reshape(next(parts), y.shape), y.dtype) if is_float(y.dtype) else y for y in like]


def _call_with_upstream(function: Function, args: tuple[Any, ...], upstream: Any) -> Any:
    """Call a gradient function that was written for JAX, for TensorFlow or for PyTorch."""
    signature = inspect.signature(function)
    named = signature.parameters.get("upstream")
    if named and named.kind is named.KEYWORD_ONLY:
        return function(*args, upstream=upstream)
    takes_each = isinstance(upstream, list | tuple) and len(signature.parameters) == len(upstream) > 1
    return function(*upstream) if takes_each else function(upstream)


def _as_gradient(given: Any, x: Value) -> Value:
    value = constant(0) if given is None else value_of(given, "float32")
    if value.shape not in ((), x.shape):
        raise AdamasError(f"A custom gradient has shape {value.shape}, but its argument has {x.shape}.")
    return primitives.broadcast(value, x.shape)
