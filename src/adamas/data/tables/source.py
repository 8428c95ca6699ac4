"""One file or table in memory."""

from adamas.data.tables.part import rows_per_frame

__all__ = ["rows_per_frame"]
