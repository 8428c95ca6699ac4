"""The ops that follow NumPy. Those that Keras itself writes well in other ops are left to it."""

from typing import Any

from keras_adamas.src.errors import missing_ops
from keras_adamas.src.ops import linalg
from keras_adamas.src.ops.numpy.arithmetic import *  # noqa: F403
from keras_adamas.src.ops.numpy.bits import *  # noqa: F403
from keras_adamas.src.ops.numpy.counting import *  # noqa: F403
from keras_adamas.src.ops.numpy.creation import *  # noqa: F403
from keras_adamas.src.ops.numpy.indexing import *  # noqa: F403
from keras_adamas.src.ops.numpy.joining import *  # noqa: F403
from keras_adamas.src.ops.numpy.logic import *  # noqa: F403
from keras_adamas.src.ops.numpy.mapping import *  # noqa: F403
from keras_adamas.src.ops.numpy.products import *  # noqa: F403
from keras_adamas.src.ops.numpy.reductions import *  # noqa: F403
from keras_adamas.src.ops.numpy.shapes import *  # noqa: F403
from keras_adamas.src.ops.numpy.sorting import *  # noqa: F403

__getattr__ = missing_ops(__name__)


def slogdet(x: Any) -> Any:
    """It belongs with the decompositions, which import this package."""
    return linalg.slogdet(x)
