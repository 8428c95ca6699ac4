"""Reading many image files at once: their pixels as one array, their usual size, or their values' range."""

import os
from collections.abc import Sequence
from pathlib import Path
from statistics import median_low
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from adamas.data.images.workers import map_files
from adamas.data.listing import shown
from adamas.devices.cpu.system import free_memory
from adamas.errors import AdamasError
from adamas.extras import require

if TYPE_CHECKING:
    from adamas.data.images.pixels import Scale

_PROBED_FILES = 64
_BATCH_BYTES = 1 << 20
_BATCH_FILES = 64
_BYTES_THAT_SURELY_FIT = 1 << 28


def decode(
    paths: Sequence[str],
    size: tuple[int, int],
    channels: int = 3,
    resize: str = "crop",
    scale: "Scale | str" = "nominal",
) -> tuple[NDArray[Any], dict[int, str]]:
    """Decode image files in parallel.

    Args:
        paths: The files, one for each row.
        size: The (height, width) of the result.
        channels: 1 for grey or 3 for RGB.
        resize: "crop" fills `size` with the middle of an image, "pad" fits all of it between black bars, and
            "stretch" changes its proportions.
        scale: A `Scale` gives float32 pixels. "nominal" and "per_file" give uint8.

    Returns:
        The pixels, of shape (rows, height, width, channels), and a message for each row that could not be
        read, whose pixels are zeros.
    """
    if channels not in (1, 3):
        raise AdamasError(f"Images have 1 channel (grey) or 3 (colour), but channels is {channels!r}.")
    height, width = size
    dtype = np.dtype(np.uint8 if isinstance(scale, str) else np.float32)
    row_bytes = height * width * channels * dtype.itemsize
    needed = len(paths) * row_bytes
    if needed > _BYTES_THAT_SURELY_FIT and needed > free_memory():
        raise AdamasError(
            f"{len(paths):,} images of {height} by {width} pixels need {needed / 2**30:,.1f} GiB, which is "
            "more than is free. Choose a smaller size."
        )
    pixels = np.zeros((len(paths), height, width, channels), dtype)
    rows = pixels.view(np.uint8).reshape(len(paths), row_bytes)
    failures = {}

    def store(row: int, result: bytes | str) -> None:
        if isinstance(result, str):
            failures[row] = _failure_message(paths[row], result)
        else:
            rows[row].data[:] = result

    batch = max(1, min(_BATCH_FILES, _BATCH_BYTES // row_bytes))
    map_files("read_pixels", _absolute_paths(paths), ((width, height), channels, resize, scale), store, batch)
    return pixels, dict(sorted(failures.items()))


def probe(paths: Sequence[str]) -> tuple[tuple[int, int], bool]:
    """Return the median (height, width), and whether all are grey, from the headers of some of the files."""
    if not len(paths):
        raise AdamasError("Expected image files to find a size from, but there are none.")
    rows = np.linspace(0, len(paths) - 1, min(len(paths), _PROBED_FILES), dtype=int)
    sample = [paths[row] for row in rows.tolist()]
    results = _read_all("read_header", sample)
    headers = [result for result in results if not isinstance(result, str)]
    if not headers:
        first = _failure_message(sample[0], results[0])
        raise AdamasError(f"None of the {len(sample)} files tried is a readable image. {first}")
    heights, widths, greys = zip(*headers, strict=True)
    return (median_low(heights), median_low(widths)), all(greys)


def value_summaries(paths: Sequence[str]) -> list[tuple[str, tuple[str, list[float]]]]:
    """Return the name of each readable file, with what `pixels.read_values` says of it."""
    results = zip(paths, _read_all("read_values", paths), strict=True)
    return [(shown(path), result) for path, result in results if not isinstance(result, str)]


def _read_all(function: str, paths: Sequence[str]) -> list[Any]:
    results: list[Any] = [None] * len(paths)
    map_files(function, _absolute_paths(paths), (), results.__setitem__, _BATCH_FILES)
    return results


def _absolute_paths(paths: Sequence[str]) -> list[str]:
    """Check the paths, and make them absolute, since a worker may have been started in another folder."""
    require("PIL", "Reading images")
    for row, path in enumerate(paths):
        if not isinstance(path, str | os.PathLike):
            raise AdamasError(f"Expected the path of an image in row {row:,}, but got {path!r}.")
    here = str(Path.cwd())
    return [os.path.join(here, path) for path in paths]  # noqa: PTH118 - pathlib is several times slower.


def _failure_message(path: str, cause: str) -> str:
    return f"Cannot read the image {shown(os.fspath(path))}: {cause}."
