"""Finding the shapes and types of a function's results, by building its graph and computing nothing."""

import itertools
from collections.abc import Callable
from typing import Any

from keras.src import tree
from keras.src.backend.common import KerasTensor, StatelessScope, SymbolicScope

from adamas.errors import AdamasError
from adamas.graph.value import parameter
from keras_adamas.src.dtypes import CARRIERS, canonical
from keras_adamas.src.errors import TracedError, UnsupportedError
from keras_adamas.src.evaluation import tracing
from keras_adamas.src.tensor import Tensor

_TRIAL_LENGTHS = (64, 96, 32, 16, 8, 4, 3, 2, 256, 512)
"""Each stands for every None in one trial, until two have suited the function. A length of a result that
differs between those two is None. The first are multiples of 32, which can be pooled and upsampled again.
"""
_serials = itertools.count()


def compute_output_spec(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    specs = [x for x in tree.flatten((args, kwargs)) if isinstance(x, KerasTensor)]
    is_open = any(None in spec.shape for spec in specs)
    results, errors = [], []
    with StatelessScope(), SymbolicScope(), tracing():
        for length in _TRIAL_LENGTHS if is_open else _TRIAL_LENGTHS[:1]:
            try:
                results.append(_trial(function, args, kwargs, length))
            except (AdamasError, ValueError, IndexError) as error:
                if isinstance(error, UnsupportedError | TracedError):
                    raise
                errors.append(error)
            if len(results) == 1 + is_open:
                return tree.map_structure(_spec_of, results[0], results[-1])
        raise errors[0]


def _trial(function: Callable[..., Any], args: Any, kwargs: Any, open_length: int) -> Any:
    def stand_in(x: Any) -> Any:
        if not isinstance(x, KerasTensor):
            return x
        shape, dtype = tuple(open_length if n is None else n for n in x.shape), canonical(x.dtype)
        return Tensor(parameter(f"spec {next(_serials)}", shape, CARRIERS[dtype]), dtype)

    args, kwargs = tree.map_structure(stand_in, (args, kwargs))
    with StatelessScope():
        return function(*args, **kwargs)


def _spec_of(first: Any, second: Any) -> Any:
    if not hasattr(first, "shape") or not hasattr(first, "dtype") or isinstance(first, KerasTensor):
        return first
    shape = tuple(a if a == b else None for a, b in zip(first.shape, second.shape, strict=True))
    return KerasTensor(shape, canonical(first.dtype).name)
