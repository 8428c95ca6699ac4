"""Old names, until their users have moved."""

# ruff: noqa
# mypy: ignore-errors
from adamas.data.pipeline.messages import listed, shown
from adamas.data.pipeline.chunk import RowWarnings


class Pass(RowWarnings):
    add_notes, warn = RowWarnings.merge, RowWarnings.emit

    def notes(self):
        return self
