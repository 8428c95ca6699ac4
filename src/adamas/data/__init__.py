"""Tables, images and text, from raw files to batches. The names in `__all__` are public."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from adamas.data.holdout import folds, split
    from adamas.data.images import read_images
    from adamas.data.pipeline.pipeline import Pipeline
    from adamas.data.pipeline.steps.categories import Index, OneHot
    from adamas.data.pipeline.steps.dates import DateParts
    from adamas.data.pipeline.steps.images import LoadImages
    from adamas.data.pipeline.steps.numbers import Impute, Log, MinMax, Missing, RobustScale, Standardize
    from adamas.data.pipeline.steps.sequences import Pad, Window
    from adamas.data.pipeline.steps.structure import Cast, Derive, Drop, Filter, Rename, Select
    from adamas.data.pipeline.steps.text import Tokenize
    from adamas.data.shards.preparing import prepare
    from adamas.data.shards.shards import Shards
    from adamas.data.tables import read_table
    from adamas.data.texts import read_text

__all__ = [
    "Cast",
    "DateParts",
    "Derive",
    "Drop",
    "Filter",
    "Impute",
    "Index",
    "LoadImages",
    "Log",
    "MinMax",
    "Missing",
    "OneHot",
    "Pad",
    "Pipeline",
    "Rename",
    "RobustScale",
    "Select",
    "Shards",
    "Standardize",
    "Tokenize",
    "Window",
    "folds",
    "prepare",
    "read_images",
    "read_table",
    "read_text",
    "split",
]

# Each name is imported on first use, since the built-in data sets need no Polars.
_HOMES: dict[str, list[str]] = {
    "holdout": ["folds", "split"],
    "images": ["read_images"],
    "pipeline.pipeline": ["Pipeline"],
    "pipeline.steps.categories": ["Index", "OneHot"],
    "pipeline.steps.dates": ["DateParts"],
    "pipeline.steps.images": ["LoadImages"],
    "pipeline.steps.numbers": ["Impute", "Log", "MinMax", "Missing", "RobustScale", "Standardize"],
    "pipeline.steps.sequences": ["Pad", "Window"],
    "pipeline.steps.structure": ["Cast", "Derive", "Drop", "Filter", "Rename", "Select"],
    "pipeline.steps.text": ["Tokenize"],
    "shards.preparing": ["prepare"],
    "shards.shards": ["Shards"],
    "tables": ["read_table"],
    "texts": ["read_text"],
}


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                import_module("adamas.extras").require("polars", f"ad.data.{name}")
                globals()[name] = getattr(import_module(f"adamas.data.{home}"), name)
                return globals()[name]
        raise AttributeError(f"module 'adamas.data' has no attribute {name!r}")
