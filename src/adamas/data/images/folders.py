"""A table of image files, made without opening one."""

import os
from collections.abc import Iterator
from itertools import islice

import polars as pl

from adamas.data.forks import check_polars_usable
from adamas.data.listing import Kind, Source, folders_in, list_files, matches, names_in
from adamas.data.tables.formats import SUFFIXES
from adamas.data.tables.row_order import mark_ordered
from adamas.errors import AdamasError

IMAGES = Kind(
    "image",
    (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".gif", ".bmp", ".tif", ".tiff",
     ".ppm", ".pgm", ".pbm", ".pnm",
     # These cannot be decoded. Listing them makes each an unreadable image, not a stray file to pass over.
     ".heic", ".heif", ".jp2", ".jxl", ".dcm", ".fits", ".exr"),
)  # fmt: skip
_TABLES = Kind(
    "table",
    (".csv", ".tsv", ".gz", ".parquet", ".arrow", ".feather", ".jsonl", ".npy", ".root",
     *SUFFIXES["workbook"]),
)  # fmt: skip
_GLANCE = 500


def read_images(source: Source) -> pl.LazyFrame:
    """A row for each image file, with its `path`, and its `label` if `source` has a folder for each class.

    `source` is a folder, a file, a glob or a list of them. Stray files are left out, with a `DataWarning`.
    """
    check_polars_usable()
    return mark_ordered(pl.LazyFrame(list_files(source, IMAGES).columns()))


def is_images(source: object) -> bool:
    """Whether `source` names images, going by the names of its first few hundred files."""
    try:
        names = names_in(source)
    except AdamasError:
        return False
    files = list(islice((file for name in names for file in _files(name)), _GLANCE))
    # A folder of tables may hold a plot, and a folder of images a table of labels.
    return sum(map(IMAGES.fits, files)) >= max(1, sum(map(_TABLES.fits, files)))


def _files(name: str) -> Iterator[str]:
    if not os.path.isdir(name):  # noqa: PTH112 (Path.is_dir raises for a name that is too long.)
        yield from [name] if IMAGES.fits(name) or os.path.lexists(name) else matches(name)
        return
    for _, files in folders_in(name):
        # Only a few from each folder, so that one full of annotations does not hide the images.
        yield from sorted(files)[: _GLANCE // 10]
