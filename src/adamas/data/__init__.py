"""Tables, images and text, from raw files to batches. `__init__.pyi` lists the public names."""

import lazy_loader

from adamas.extras import require

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name in __all__ and name != "datasets":  # Only the built-in data sets work without Polars.
        require("polars", f"ad.data.{name}")
    return _load(name)
