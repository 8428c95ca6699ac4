"""Listing image files as a table, without opening any."""

import os
from collections.abc import Iterator
from itertools import islice

import polars as pl

from adamas.data.forks import check_polars_usable
from adamas.data.listing import FileKind, PathSource, folders_in, list_files, matches, names_in
from adamas.data.tables.formats import SUFFIXES
from adamas.data.tables.table import Table
from adamas.errors import AdamasError

IMAGES = FileKind(
    "image",
    (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".gif", ".bmp", ".tif", ".tiff",
     ".ppm", ".pgm", ".pbm", ".pnm",
     # These cannot be decoded. Listing them makes each an unreadable image, not a stray file to pass over.
     ".heic", ".heif", ".jp2", ".jxl", ".dcm", ".fits", ".exr"),
)  # fmt: skip
_TABLES = FileKind(
    "table",
    (".csv", ".tsv", ".gz", ".parquet", ".arrow", ".feather", ".jsonl", ".npy", ".root",
     *SUFFIXES["workbook"]),
)  # fmt: skip
_SAMPLED_FILES = 500


def read_images(source: PathSource) -> pl.LazyFrame:
    """List image files as a table. The step `LoadImages` of a pipeline turns its paths into pixels.

    Args:
        source: A folder, a file, a glob, or a list of them. Other files are left out, with a `DataWarning`.

    Returns:
        A lazy table with a row for each image. It has the column `path`, and also `label` if `source` has a
        subfolder for each class.

    Example:
        >>> from pathlib import Path
        >>> from PIL import Image
        >>> for label in ("cat", "dog"):
        ...     Path("pets", label).mkdir(parents=True)
        ...     Image.new("RGB", (8, 8)).save(f"pets/{label}/1.png")
        >>> ad.data.read_images("pets").collect()["label"].to_list()
        ['cat', 'dog']
    """
    check_polars_usable()
    return Table.of(pl.LazyFrame(list_files(source, IMAGES).columns()), is_ordered=True)


def is_images(source: object) -> bool:
    """Return whether `source` names images, going by the names of its first few hundred files."""
    try:
        names = names_in(source)
    except AdamasError:
        return False
    files = list(islice((file for name in names for file in _sample_files(name)), _SAMPLED_FILES))
    # A folder of tables may hold a plot, and a folder of images a table of labels.
    return sum(map(IMAGES.fits, files)) >= max(1, sum(map(_TABLES.fits, files)))


def _sample_files(name: str) -> Iterator[str]:
    if not os.path.isdir(name):  # noqa: PTH112 (Path.is_dir raises for a name that is too long.)
        yield from [name] if IMAGES.fits(name) or os.path.lexists(name) else matches(name)
        return
    for _, files in folders_in(name):
        # Take only a few from each folder, so that one full of annotations does not hide the images.
        yield from sorted(files)[: _SAMPLED_FILES // 10]
