"""Deep learning that compiles a network, for its exact shapes, into fused native code.

The names in `__all__` are the public interface. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from adamas._version import __version__

if TYPE_CHECKING:
    from adamas.data import datasets
    from adamas.errors import AdamasError, DivergenceError
    from adamas.graph import ops
    from adamas.model import Model, Sequential, load
    from adamas.nn.core import Dense, Dropout, Flatten, Rescaling
    from adamas.nn.images import AveragePooling2D, Conv2D, MaxPooling2D
    from adamas.nn.layer import Input, Layer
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
    "Layer",
    "MaxPooling2D",
    "Model",
    "Rescaling",
    "Sequential",
    "__version__",
    "datasets",
    "load",
    "ops",
]

# Each name is imported on first use, so that `import adamas` and `adamas --help` do not wait for NumPy.
_HOMES = {
    "data.datasets": ["datasets"],
    "errors": ["AdamasError", "DivergenceError"],
    "graph.ops": ["ops"],
    "model": ["Model", "Sequential", "load"],
    "nn.core": ["Dense", "Dropout", "Flatten", "Rescaling"],
    "nn.images": ["AveragePooling2D", "Conv2D", "MaxPooling2D"],
    "nn.layer": ["Input", "Layer"],
    "nn.optimizers": ["SGD", "Adam"],
}


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:  # Else a type checker would take every name for valid.

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                module = import_module(f"adamas.{home}")
                globals()[name] = module if home.endswith(f".{name}") else getattr(module, name)
                return globals()[name]
        raise AttributeError(f"module 'adamas' has no attribute {name!r}")
