"""What Keras loads as `keras.src.backend`.

A `Tensor` (`tensor.py`) holds a value of Adamas's graph. Each op in `ops/` unwraps its operands and wraps its
result with `operands.py`, and computes nothing. `evaluation.py` computes numbers when they are needed.
"""

from keras_adamas.src import ops, random, rnn
from keras_adamas.src.errors import NoDistribution
from keras_adamas.src.naming import name_scope
from keras_adamas.src.output_spec import compute_output_spec
from keras_adamas.src.scopes import device_scope
from keras_adamas.src.variable import Variable

IS_THREAD_SAFE = False  # Otherwise Keras would hand each batch's logs to its callbacks in other threads.
SUPPORTS_COMPLEX_DTYPES = False
SUPPORTS_GRADIENT = True
SUPPORTS_RAGGED_TENSORS = False
SUPPORTS_SPARSE_TENSORS = False

distribution_lib = NoDistribution()

__all__ = [
    "IS_THREAD_SAFE",
    "SUPPORTS_COMPLEX_DTYPES",
    "SUPPORTS_GRADIENT",
    "SUPPORTS_RAGGED_TENSORS",
    "SUPPORTS_SPARSE_TENSORS",
    "Variable",
    "compute_output_spec",
    "device_scope",
    "distribution_lib",
    "name_scope",
    "ops",
    "random",
    "rnn",
]
