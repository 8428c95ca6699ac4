"""Old names, until their users have moved."""

# ruff: noqa
# mypy: ignore-errors
from adamas.data.pipeline.dtypes import *
from adamas.data.pipeline.dtypes import normalized as usual, is_date as is_moment, element_type as element
