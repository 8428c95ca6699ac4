"""The ops of `keras.ops.math`."""

from keras_adamas.src.errors import missing_ops
from keras_adamas.src.ops.linalg.decompositions import logdet as logdet
from keras_adamas.src.ops.math.fourier import *  # noqa: F403
from keras_adamas.src.ops.math.reductions import *  # noqa: F403
from keras_adamas.src.ops.math.special import *  # noqa: F403

__getattr__ = missing_ops(__name__)
