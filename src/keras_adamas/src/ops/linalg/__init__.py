"""The ops of `keras.ops.linalg`."""

from keras_adamas.src.errors import missing_ops
from keras_adamas.src.ops.linalg.decompositions import *  # noqa: F403
from keras_adamas.src.ops.linalg.forward_mode import *  # noqa: F403
from keras_adamas.src.ops.linalg.norms import *  # noqa: F403

__getattr__ = missing_ops(__name__)
