"""The ops, in the modules in which Keras looks for them. It finds those of `core` here too."""

from keras_adamas.src.ops import core, image, linalg, math, nn, numpy
from keras_adamas.src.ops.core import *  # noqa: F403

__all__ = ["core", "image", "linalg", "math", "nn", "numpy"]
