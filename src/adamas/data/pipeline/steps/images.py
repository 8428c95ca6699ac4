"""The step from image files to pixels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, final

import numpy as np
import polars as pl

from adamas.arguments import number, one_of, pair, strict, whole
from adamas.data.pipeline import kinds
from adamas.data.pipeline.plan import Column, Lesson, Plan
from adamas.data.pipeline.rows import Rows, shown
from adamas.data.pipeline.steps.base import Step
from adamas.errors import AdamasError, RowError

if TYPE_CHECKING:
    from adamas.data.image_pixels import Scale

_FILES_AT_ONCE = 2048


@final
@strict
@dataclass(frozen=True, repr=False)
class LoadImages(Step):
    """Replace the column `path` with `image`: pixels from 0 to 255, of shape (height, width, channels).

    Pixels are bytes, or float32 where the data set has images of more than 8 bits.
    """

    size: int | tuple[int, int]
    channels: int = 3
    resize: Literal["crop", "stretch", "pad"] = "crop"
    """For an image of other proportions: "crop" its middle, "stretch" it, or "pad" it."""
    unreadable: str = "error"
    """Or "skip", with a warning."""
    value_range: str | tuple[float, float] = "learn"
    """The values of 16-bit, 32-bit and float images that become 0 and 255.

    "learn" takes them from the training images. "nominal" takes 0 to 65,535 for integers and 0 to 1 for
    floats, and refuses images that do not suit that. "per_file" divides 16-bit values by 257, and scales any
    other image by its own range.
    """

    def __post_init__(self) -> None:
        self.settle(
            size=pair("size", self.size),
            channels=whole("channels", self.channels),
            resize=one_of("way to resize", self.resize, {way: way for way in ("crop", "stretch", "pad")}),
            unreadable=one_of(
                "policy for unreadable images", self.unreadable, {"error": "error", "skip": "skip"}
            ),
            value_range=_checked_range(self.value_range),
        )
        if self.channels not in (1, 3):
            raise AdamasError(f"channels must be 1 for grey or 3 for colour, but is {self.channels}.")

    def extend(self, plan: Plan) -> None:
        column = plan.pick(["path"], "text", kinds.is_text)["path"]
        if not column.is_given or column.name != "path":  # Or a stored pipeline could name the files to read.
            raise AdamasError("it reads only the table's own column 'path', which no step may have made.")
        del plan.columns["path"]
        shape = (*pair("size", self.size), self.channels)
        if self.value_range == "learn" and "image" not in plan.learned:
            lesson = Lesson(LoadImages, _measure, lambda values: values.scale())
            plan.add("image", kinds.array_of(pl.UInt8(), shape), [column], lesson=lesson)
            return
        scale = self._scale(plan.learned.get("image"))
        dtype = kinds.array_of(pl.UInt8() if isinstance(scale, str) else pl.Float32(), shape)
        plan.add("image", dtype, [column], compute=partial(self._compute, column, scale), drops_rows=True)

    def _scale(self, learned: Any) -> "Scale | str":
        if not isinstance(self.value_range, str):
            low, high = self.value_range
            return low, high, high
        if self.value_range != "learn":
            return self.value_range
        if learned is None:
            return "nominal"
        if not isinstance(learned, dict):
            raise AdamasError("what it learned is not a scale.")
        low, high = _ends([learned.get("low"), learned.get("high")])
        return low, high, None if (white := learned.get("white")) is None else number("white", white, 0)

    def _compute(self, column: Column, scale: "Scale | str", rows: Rows) -> pl.Series:
        from adamas.data.images import decode

        paths = rows.frame[column.key]
        if bad := rows.first(paths.is_null()):
            raise RowError(bad[1], "has no path.")
        size = pair("size", self.size)
        pixels, failures = decode(paths.to_list(), size, self.channels, self.resize, scale)
        if failures and self.unreadable == "error":
            raise AdamasError(
                f'{failures[min(failures)]} To go on without such files, use unreadable="skip" '
                "(--skip-unreadable)."
            )
        if failures:
            for place in sorted(failures):
                rows.whole.note(f"was skipped. {failures[place].rstrip('.')}", 1, [])
            rows.keep(is_read := ~np.isin(np.arange(len(pixels)), list(failures)))
            pixels = pixels[is_read]
        return kinds.as_series(pixels)


def _measure(_: Rows, inputs: Sequence[pl.Series]) -> Any:
    from adamas.data.images.scale import PixelValues

    paths = inputs[0].drop_nulls().to_list()
    parts = (paths[start : start + _FILES_AT_ONCE] for start in range(0, len(paths), _FILES_AT_ONCE))
    return sum(map(PixelValues.of, parts), PixelValues())


def _checked_range(given: object) -> str | tuple[float, float]:
    if isinstance(given, str):
        return one_of("value_range", given, {way: way for way in ("learn", "nominal", "per_file")})
    return _ends(given)


def _ends(given: object) -> tuple[float, float]:
    if isinstance(given, list | tuple) and len(given) == 2:
        low, high = (number("value_range", end) for end in given)
        if low < high:
            return low, high
    raise AdamasError(f"value_range must be two rising numbers, such as (0, 4095), but is {shown(given)}.")
