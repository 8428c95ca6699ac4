"""Importing optional dependencies."""

from importlib import import_module
from types import ModuleType

from adamas.errors import AdamasError

# The extra of pyproject.toml that installs each package.
_EXTRAS = {
    "polars": "data",
    "chardet": "data",
    "fastexcel": "data",
    "PIL": "data",
    "uproot": "root",
    "awkward": "root",
    "h5py": "keras",
    "onnx": "onnx",
    "mpi4py": "mpi",
    "pyarrow": "server",
}


def require(name: str, purpose: str) -> ModuleType:
    """Import a module, or raise an error that says what needs it (`purpose`) and how to install it."""
    package = name.partition(".")[0]
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        if error.name != package:
            raise
        raise AdamasError(
            f'{purpose} needs {package}. In a clone of Adamas: pip install ".[{_EXTRAS[package]}]"'
        ) from None
