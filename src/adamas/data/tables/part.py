"""Old names."""

from adamas.data.tables.source import rows_per_frame  # noqa: F401
