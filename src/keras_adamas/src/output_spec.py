"""Finding the shapes and types of a function's results, by building its graph and computing nothing."""

import itertools
from collections.abc import Callable
from typing import Any

from keras.src import tree
from keras.src.backend.common import KerasTensor, StatelessScope, SymbolicScope

from adamas.graph.value import parameter
from keras_adamas.src.dtypes import CARRIERS, canonical
from keras_adamas.src.evaluation import tracing
from keras_adamas.src.tensor import Tensor

_TRIAL_LENGTHS = (83, 89)
"""Each stands for every None in one trial. A length of a result that differs between the trials is None."""
_serials = itertools.count()


def compute_output_spec(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    specs = [x for x in tree.flatten((args, kwargs)) if isinstance(x, KerasTensor)]
    lengths = _TRIAL_LENGTHS if any(None in spec.shape for spec in specs) else _TRIAL_LENGTHS[:1]
    with StatelessScope(), SymbolicScope(), tracing():
        trials = [_trial(function, args, kwargs, length) for length in lengths]
    return tree.map_structure(_spec_of, trials[0], trials[-1])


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
