"""Old names, until their callers have moved."""

# ruff: noqa: F401
from adamas.data.tables.messages import (
    missing_option as spelled_missing,
    option_name as named,
    option_with as spelled,
    type_flag,
    type_option as spelled_type,
)
from adamas.data.tables.option_checks import WHITESPACE
from adamas.data.tables.options import ReadOptions as CsvOptions
