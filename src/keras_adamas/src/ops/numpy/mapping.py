"""`vectorize`: applying a function of single elements to tensors that broadcast together."""

from collections.abc import Callable, Sequence
from typing import Any

from keras.src.backend.common.backend_utils import vectorize_impl

from keras_adamas.src.ops.vectorizing import vectorized_map

Function = Callable[..., Any]


def _with_fixed(function: Function, args: Sequence[Any], free: Sequence[int], **kwargs: Any) -> Function:
    """Return a function of only the arguments at the `free` places."""

    def call(*given: Any) -> Any:
        new = dict(zip(free, given, strict=True))
        return function(*(new.get(place, x) for place, x in enumerate(args)), **kwargs)

    return call


def _mapped(function: Function, in_axes: Sequence[int | None]) -> Function:
    def call(*args: Any) -> Any:
        free = [place for place, axis in enumerate(in_axes) if axis is not None]
        on_element = _with_fixed(function, args, free)
        return vectorized_map(lambda parts: on_element(*parts), [args[place] for place in free])

    return call


def vectorize(pyfunc: Function, *, excluded: Any = None, signature: str | None = None) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        free = [place for place in range(len(args)) if place not in (excluded or ())]
        function = vectorize_impl(_with_fixed(pyfunc, args, free, **kwargs), _mapped, signature=signature)
        return function(*(args[place] for place in free))

    return call
