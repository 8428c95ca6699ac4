"""Old names, until their users have moved."""

# ruff: noqa
# mypy: ignore-errors
from adamas.data.statistics import Quantiles
