"""Reading columns of strings from any format by the same rules as a CSV file's cells."""

from adamas.data.tables.csv.strings import Parsers, infer_parsers

__all__ = ["Parsers", "infer_parsers"]
