"""Finding the shapes and types of a function's results, by building its graph and computing nothing."""

import itertools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from keras.src import tree
from keras.src.backend.common import KerasTensor, StatelessScope, SymbolicScope

from adamas.errors import AdamasError
from adamas.graph.value import Shape, parameter
from keras_adamas.src.dtypes import CARRIERS, canonical
from keras_adamas.src.errors import TracedError, UnsupportedError
from keras_adamas.src.evaluation import tracing
from keras_adamas.src.tensor import Tensor

_TRIAL_LENGTHS = (64, 96, 32, 16, 8, 4, 3, 2, 256, 512)
"""Each stands for every None in one trial, until two have suited the function. A length of a result that
differs between those two is None. The first are multiples of 32, which can be pooled and upsampled again.
"""
_serials = itertools.count()

TRUSTS_RESHAPES = ContextVar("trusts_reshapes", default=False)
"""Set in the last trials, for a function that reshapes as if it knew a length, such as that of a batch."""


def compute_output_spec(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    is_open = any(isinstance(x, KerasTensor) and None in x.shape for x in tree.flatten((args, kwargs)))
    rounds = {False: _TRIAL_LENGTHS, True: _TRIAL_LENGTHS[:2]} if is_open else {False: _TRIAL_LENGTHS[:1]}
    errors: list[Exception] = []
    with StatelessScope(), SymbolicScope(), tracing():
        for trusts_reshapes, lengths in rounds.items():
            results: list[Any] = []
            for length in lengths:
                try:
                    results.append(_trial(function, args, kwargs, length, trusts_reshapes))
                except (UnsupportedError, TracedError):
                    raise
                except (AdamasError, ValueError, IndexError) as error:
                    errors.append(error)
                if len(results) == (2 if is_open else 1):
                    return tree.map_structure(_spec_of, results[0], results[-1])
        raise errors[0]


def placeholder(shape: Shape, dtype: Any) -> Tensor:
    """Return a tensor that has no numbers. It stands for data, which may be float64."""
    dtype = canonical("float32" if dtype == "float64" else dtype)
    return Tensor(parameter(f"placeholder {next(_serials)}", tuple(shape), CARRIERS[dtype]), dtype)


def _trial(
    function: Callable[..., Any], args: Any, kwargs: Any, open_length: int, trusts_reshapes: bool
) -> Any:
    def stand_in(x: Any) -> Any:
        if not isinstance(x, KerasTensor):
            return x
        return placeholder(tuple(open_length if n is None else n for n in x.shape), x.dtype)

    args, kwargs = tree.map_structure(stand_in, (args, kwargs))
    token = TRUSTS_RESHAPES.set(trusts_reshapes)
    try:
        with StatelessScope():
            return function(*args, **kwargs)
    finally:
        TRUSTS_RESHAPES.reset(token)


def _spec_of(first: Any, second: Any) -> Any:
    if not hasattr(first, "shape") or not hasattr(first, "dtype") or isinstance(first, KerasTensor):
        return first
    shape = tuple(a if a == b else None for a, b in zip(first.shape, second.shape, strict=True))
    return KerasTensor(shape, canonical(first.dtype).name)
