"""The step from image files to pixels."""

from dataclasses import dataclass
from functools import partial
from typing import Literal, final

import numpy as np
import polars as pl

from adamas.arguments import one_of, pair, strict, whole
from adamas.data.pipeline import kinds
from adamas.data.pipeline.plan import Column, Plan
from adamas.data.pipeline.rows import Rows
from adamas.data.pipeline.steps.base import Step
from adamas.errors import AdamasError


@final
@strict
@dataclass(frozen=True, repr=False)
class LoadImages(Step):
    """The column `path` gives way to `image`: bytes of (height, width, channels)."""

    size: int | tuple[int, int]
    channels: int = 3
    resize: Literal["crop", "stretch", "pad"] = "crop"
    """For an image of other proportions: "crop" its middle, "stretch" it, or "pad" it."""
    unreadable: str = "error"
    """Or "skip", with a warning."""

    def __post_init__(self) -> None:
        self.settle(
            size=pair("size", self.size),
            channels=whole("channels", self.channels),
            resize=one_of("way to resize", self.resize, {way: way for way in ("crop", "stretch", "pad")}),
            unreadable=one_of(
                "policy for unreadable images", self.unreadable, {"error": "error", "skip": "skip"}
            ),
        )
        if self.channels not in (1, 3):
            raise AdamasError(f"channels must be 1 for grey or 3 for colour, but is {self.channels}.")

    def extend(self, plan: Plan) -> None:
        column = plan.pick(["path"], "text", kinds.is_text)["path"]
        if not column.is_given or column.name != "path":  # Or a stored pipeline could name the files to read.
            raise AdamasError("it reads only the table's own column 'path', which no step may have made.")
        del plan.columns["path"]
        dtype = kinds.array_of(pl.UInt8(), (*pair("size", self.size), self.channels))
        plan.add("image", dtype, [column], compute=partial(self._compute, column), drops_rows=True)

    def _compute(self, column: Column, rows: Rows) -> pl.Series:
        from adamas.data.images import decode

        paths = rows.frame[column.key]
        if bad := rows.first(paths.is_null()):
            raise AdamasError(f"Row {bad[1]} has no path.")
        pixels, failures = decode(paths.to_list(), pair("size", self.size), self.channels, self.resize)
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
