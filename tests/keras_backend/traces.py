"""Running a function as a trace would, but in the interpreter, so that a test compiles nothing."""

import numpy as np

from adamas import keras
from adamas.graph.value import parameter
from adamas.graph.walk import substitute
from keras_adamas.src.evaluation import tracing
from keras_adamas.src.tensor import Tensor


def eager(function, *arrays):
    return keras.tree.map_structure(np.asarray, function(*map(keras.ops.convert_to_tensor, arrays)))


def traced(function, *arrays):
    """Call `function` on tensors that have no numbers, and return its results for these arrays."""
    given = list(map(keras.ops.convert_to_tensor, arrays))
    known = {parameter(f"argument {n}", x.shape, x.value.dtype): x for n, x in enumerate(given)}
    with tracing():
        results = function(*(Tensor(value, x.dtype) for value, x in known.items()))

    def computed(y):
        y = keras.ops.convert_to_tensor(y)
        return Tensor(substitute([y.value], {p: x.value for p, x in known.items()})[0], y.dtype).numpy()

    return keras.tree.map_structure(computed, results)
