"""Delimited text as people save it: checked, typed from every row, and kept for replay."""

from adamas.data.csv.options import CsvOptions
from adamas.data.csv.reader import read_csv

__all__ = ["CsvOptions", "read_csv"]
