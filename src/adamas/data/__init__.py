"""Tables, images and text, from raw files to batches. The names in `__all__` are public."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from adamas.data.holdout import folds, split
    from adamas.data.images import read_images
    from adamas.data.tables import read_table
    from adamas.data.texts import read_text

__all__: list[str] = ["folds", "read_images", "read_table", "read_text", "split"]

# Each name is imported on first use, since the built-in data sets need no Polars.
_HOMES: dict[str, list[str]] = {
    "holdout": ["folds", "split"],
    "images": ["read_images"],
    "tables": ["read_table"],
    "texts": ["read_text"],
}


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                import_module("adamas.data.extras").require("polars", f"ad.data.{name}")
                globals()[name] = getattr(import_module(f"adamas.data.{home}"), name)
                return globals()[name]
        raise AttributeError(f"module 'adamas.data' has no attribute {name!r}")
