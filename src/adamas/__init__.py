"""Deep learning that compiles a network, for its exact shapes, into fused native code.

The names in `__all__` are the public interface. Every submodule is private.
"""

from adamas._version import __version__
from adamas.data import datasets
from adamas.errors import AdamasError, DivergenceError
from adamas.graph import ops
from adamas.model import Sequential, load
from adamas.nn.core import Dense, Dropout, Flatten, Rescaling
from adamas.nn.images import AveragePooling2D, Conv2D, MaxPooling2D
from adamas.nn.layer import Input
from adamas.nn.optimizers import SGD, Adam

__all__ = [
    "SGD",
    "Adam",
    "AdamasError",
    "AveragePooling2D",
    "Conv2D",
    "Dense",
    "DivergenceError",
    "Dropout",
    "Flatten",
    "Input",
    "MaxPooling2D",
    "Rescaling",
    "Sequential",
    "__version__",
    "datasets",
    "load",
    "ops",
]
