"""Delimited text as people save it: checked, typed from every row, and kept for replay."""

from adamas.data.tables.csv.conventions import Conventions, conventions_of, with_conventions
from adamas.data.tables.csv.options import CsvOptions
from adamas.data.tables.csv.places import place_of_row, with_places
from adamas.data.tables.csv.reader import parse_files, read_csv
from adamas.data.tables.csv.strings import Parsers, infer_parsers

__all__ = [
    "Conventions",
    "CsvOptions",
    "Parsers",
    "conventions_of",
    "infer_parsers",
    "parse_files",
    "place_of_row",
    "read_csv",
    "with_conventions",
    "with_places",
]
