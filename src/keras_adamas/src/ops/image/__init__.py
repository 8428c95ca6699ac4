"""The ops on images. Their settings may be traced, so Keras's random layers work in a compiled step."""

from keras_adamas.src.errors import missing_ops
from keras_adamas.src.ops.image.colours import *  # noqa: F403
from keras_adamas.src.ops.image.filters import *  # noqa: F403
from keras_adamas.src.ops.image.resizing import *  # noqa: F403
from keras_adamas.src.ops.image.warping import *  # noqa: F403

__getattr__ = missing_ops(__name__)
