"""Image files as one array, in the order given."""

import os
from collections.abc import Sequence
from pathlib import Path
from statistics import median_low
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray

from adamas.data.images.workers import for_each
from adamas.data.listing import shown
from adamas.devices.cpu.system import free_memory
from adamas.errors import AdamasError
from adamas.extras import require

if TYPE_CHECKING:
    from adamas.data.images.pixels import Scale

Resize: TypeAlias = Literal["crop", "stretch", "pad"]

_SAMPLE = 64
_BATCH_BYTES = 1 << 20
_BATCH_FILES = 64
_SURELY_FITS = 1 << 28


def decode(
    paths: Sequence[str],
    size: tuple[int, int],
    channels: int = 3,
    resize: Resize = "crop",
    scale: "Scale | str" = "nominal",
) -> tuple[NDArray[Any], dict[int, str]]:
    """Pixels of shape (rows, height, width, channels), and why each row that failed, and is zeros, did so.

    "crop" fills `size` with the middle of an image, "pad" fits all of it between black bars, and "stretch"
    changes its proportions. Pixels are float32 on a `Scale`, and bytes if `scale` is "nominal" or "per_file".
    """
    if len(size) != 2 or not all(isinstance(side, int | np.integer) and side > 0 for side in size):
        raise AdamasError(f"An image size must be (height, width), each at least 1, but is {size!r}.")
    if channels not in (1, 3):
        raise AdamasError(f"Images have 1 channel (grey) or 3 (colour), but channels is {channels!r}.")
    if resize not in get_args(Resize):
        raise AdamasError(f'resize must be "crop", "stretch" or "pad", but is {resize!r}.')
    height, width = map(int, size)
    dtype = np.dtype(np.uint8 if isinstance(scale, str) else np.float32)
    each = height * width * channels * dtype.itemsize
    if (needed := len(paths) * each) > _SURELY_FITS and needed > free_memory():
        raise AdamasError(
            f"{len(paths):,} images of {height} by {width} pixels need {needed / 2**30:,.1f} GiB, which is "
            "more than is free. Choose a smaller size."
        )
    pixels = np.zeros((len(paths), height, width, channels), dtype)
    rows, failures = pixels.view(np.uint8).reshape(len(paths), each), {}

    def store(row: int, outcome: bytes | str) -> None:
        if isinstance(outcome, str):
            failures[row] = _failure(paths[row], outcome)
        else:
            rows[row].data[:] = outcome

    batch = max(1, min(_BATCH_FILES, _BATCH_BYTES // each))
    for_each("read_pixels", _anchored(paths), ((width, height), channels, resize, scale), store, batch)
    return pixels, dict(sorted(failures.items()))


def probe(paths: Sequence[str]) -> tuple[tuple[int, int], bool]:
    """The median (height, width), and whether all are grey, from the headers of an evenly spread sample."""
    if not len(paths):
        raise AdamasError("Expected image files to find a size from, but there are none.")
    sample = [
        paths[row] for row in np.linspace(0, len(paths) - 1, min(len(paths), _SAMPLE), dtype=int).tolist()
    ]
    outcomes: dict[int, tuple[int, int, bool] | str] = {}
    for_each("read_header", _anchored(sample), (), outcomes.__setitem__, _SAMPLE)
    headers = [outcome for outcome in outcomes.values() if not isinstance(outcome, str)]
    if not headers:
        first = _failure(sample[0], str(outcomes[0]))
        raise AdamasError(f"None of the {len(sample)} files tried is a readable image. {first}")
    heights, widths, greys = zip(*headers, strict=True)
    return (median_low(heights), median_low(widths)), all(greys)


def value_summaries(paths: Sequence[str]) -> list[tuple[str, tuple[str, list[float]]]]:
    """For each readable file, its name, the kind of its values and a summary of any past 8 bits."""
    outcomes: dict[int, Any] = {}
    for_each("read_values", _anchored(paths), (), outcomes.__setitem__, _BATCH_FILES)
    return [(shown(paths[row]), own) for row, own in sorted(outcomes.items()) if not isinstance(own, str)]


def _anchored(paths: Sequence[str]) -> list[str]:
    """Paths that mean the same to a worker that was started in another folder."""
    require("PIL", "Reading images")
    for row, path in enumerate(paths):
        if not isinstance(path, str | os.PathLike):
            raise AdamasError(f"Expected the path of an image in row {row:,}, but got {path!r}.")
    here = str(Path.cwd())
    return [os.path.join(here, path) for path in paths]  # noqa: PTH118 (pathlib is several times slower.)


def _failure(path: str, cause: str) -> str:
    return f"Cannot read the image {shown(os.fspath(path))}: {cause}."
