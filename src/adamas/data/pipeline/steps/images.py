"""The step that turns image files into pixels."""

from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import polars as pl

from adamas.arguments import number, pair, whole_number
from adamas.data.images.decoding import decode
from adamas.data.images.scale import PixelValues
from adamas.data.pipeline import dtypes
from adamas.data.pipeline.chunk import Chunk, first_true
from adamas.data.pipeline.columns import ColumnGraph, Estimator
from adamas.data.pipeline.messages import shown
from adamas.data.pipeline.steps.base import Step, choice, public_step
from adamas.errors import AdamasError, RowError

if TYPE_CHECKING:
    from adamas.data.images.pixels import Scale  # That module needs Pillow.

_FILES_AT_ONCE = 2048


@public_step
class LoadImages(Step):
    """Replace the column `path` with `image`: pixels from 0 to 255, of shape (height, width, channels).

    Pixels are bytes, or float32 if the data set has images of more than 8 bits.

    Args:
        size: The height and width to resize to, or one number for both.
        channels: 1 for grey, or 3 for colour.
        resize: How to treat an image of other proportions: "crop" its middle, "stretch" it, or "pad" it.
        unreadable: "error", or "skip" to leave out files that cannot be read, with a warning.
        value_range: The two values of 16-bit, 32-bit and float images that become 0 and 255. "learn" takes
            them from the training images. "nominal" takes 0 to 65,535 for integers and 0 to 1 for floats, and
            refuses images that do not suit that. "per_file" divides 16-bit values by 257, and scales any
            other image by its own range.

    Example:
        >>> from PIL import Image
        >>> Image.new("RGB", (40, 30), "red").save("red.png")
        >>> pipeline = ad.data.Pipeline([ad.data.LoadImages(16)]).fit({"path": ["red.png"]})
        >>> pipeline.shape
        (16, 16, 3)
    """

    size: int | tuple[int, int]
    channels: int = 3
    resize: Literal["crop", "stretch", "pad"] = "crop"
    unreadable: str = "error"
    value_range: str | tuple[float, float] = "learn"

    def __post_init__(self) -> None:
        self._check(
            size=pair, channels=whole_number, resize=choice("way to resize", "crop", "stretch", "pad")
        )
        self._check(unreadable=choice("policy for unreadable images", "error", "skip"))
        rule = choice("value_range", "learn", "nominal", "per_file")
        self._check(value_range=rule if isinstance(self.value_range, str) else _check_range)
        if self.channels not in (1, 3):
            raise AdamasError(f"channels must be 1 for grey or 3 for colour, but is {self.channels}.")

    def add_columns(self, graph: ColumnGraph) -> None:
        paths = graph.select(["path"], "text", dtypes.is_text)["path"]
        if not paths.is_source or paths.name != "path":  # Or a stored pipeline could name the files to read.
            raise AdamasError("it reads only the table's own column 'path', which no step may have made.")
        del graph.columns["path"]
        shape = (*pair("size", self.size), self.channels)
        if self.value_range == "learn" and "image" not in graph.learned:
            estimator = Estimator(PixelValues, _measure_pixels, lambda _, values: values.scale())
            graph.add("image", dtypes.array_of(pl.UInt8(), shape), [paths], estimator=estimator)
            return
        scale = pixel_scale(self, graph.learned.get("image"))
        dtype = dtypes.array_of(pl.UInt8() if isinstance(scale, str) else pl.Float32(), shape)
        graph.add("image", dtype, [paths], compute=partial(self._load, scale), drops_rows=True)

    def _load(self, scale: "Scale | str", chunk: Chunk, paths: pl.Series) -> pl.Series:
        if (row := first_true(paths.is_null())) is not None:
            raise RowError(row, "has no path.")
        pixels, failures = decode(paths.to_list(), pair("size", self.size), self.channels, self.resize, scale)
        if not failures:
            return dtypes.from_numpy(pixels)
        if self.unreadable == "error":
            raise AdamasError(
                f'{failures[min(failures)]} To go on without such files, use unreadable="skip" '
                "(--skip-unreadable)."
            )
        for row in sorted(failures):
            chunk.state.warnings.add(f"was skipped. {failures[row].rstrip('.')}", 1)
        is_read = ~np.isin(np.arange(len(pixels)), list(failures))
        chunk.keep(is_read)
        return dtypes.from_numpy(pixels[is_read])


def pixel_scale(step: LoadImages, learned: Any) -> "Scale | str":
    """Return the scale for `decode`, given what the step has learned: its values, or the name of a rule."""
    if not isinstance(step.value_range, str):
        low, high = step.value_range
        return low, high, high
    if step.value_range != "learn":
        return step.value_range
    if learned is None:
        return "nominal"
    if not isinstance(learned, dict):
        raise AdamasError("what it learned is not a scale.")
    low, high = _check_range("value_range", [learned.get("low"), learned.get("high")])
    white = learned.get("white")
    return low, high, None if white is None else number("white", white, 0)


def _measure_pixels(column: pl.Series) -> PixelValues:
    paths = column.drop_nulls().to_list()
    groups = (paths[start : start + _FILES_AT_ONCE] for start in range(0, len(paths), _FILES_AT_ONCE))
    return sum(map(PixelValues.of, groups), PixelValues())


def _check_range(argument: str, value: object) -> tuple[float, float]:
    if isinstance(value, list | tuple) and len(value) == 2:
        low, high = (number(argument, end) for end in value)
        if low < high:
            return low, high
    raise AdamasError(f"{argument} must be two rising numbers, such as (0, 4095), but is {shown(value)}.")
