"""Derivatives along a direction."""

from collections.abc import Callable
from copy import copy
from typing import Any

from keras.src import tree

from keras_adamas.src.operands import convert_to_tensor
from keras_adamas.src.ops.numpy.creation import zeros_like
from keras_adamas.src.tape import GradientTape


def jvp(fun: Callable[..., Any], primals: Any, tangents: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """A gradient is linear in its upstream, so the gradient by that upstream transposes it again."""
    sources = tree.map_structure(lambda x: copy(convert_to_tensor(x)), list(primals))
    with GradientTape(watch_accessed_variables=False) as outer:
        with GradientTape(watch_accessed_variables=False) as inner:
            inner.watch(sources)
            outputs, *aux = fun(*sources) if has_aux else [fun(*sources)]
        upstreams = tree.map_structure(zeros_like, outputs)
        outer.watch(upstreams)
        gradients = inner.gradient(outputs, sources, upstreams, unconnected_gradients="zero")
    return outputs, outer.gradient(gradients, upstreams, list(tangents), unconnected_gradients="zero"), *aux
