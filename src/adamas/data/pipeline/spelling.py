"""Old names, until their users have moved."""

# ruff: noqa
# mypy: ignore-errors
from adamas.data.pipeline.lookup import canonical_value as meaning
