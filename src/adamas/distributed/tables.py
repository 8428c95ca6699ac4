"""Reading a table on several ranks."""

from adamas.data.tables.csv.strings import infer_parsers as infer_parsers_together
from adamas.data.tables.reader import read_own as read_share

__all__ = ["infer_parsers_together", "read_share"]
