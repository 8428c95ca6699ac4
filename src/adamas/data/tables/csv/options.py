"""Old names."""

from adamas.data.tables.messages import type_flag  # noqa: F401
