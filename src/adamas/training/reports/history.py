"""What `fit` gives back."""

import os
from typing import TYPE_CHECKING, Any

from adamas.arguments import strict
from adamas.training.reports import plots

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class History(dict[str, list[Any]]):
    """A result for each epoch under `loss` and each metric's name, and under `val_loss` and so on."""

    waited = 0.0
    """The share of the fit's time that it waited for data."""

    @property
    def history(self) -> "History":
        """Itself, where Keras keeps it."""
        return self

    @strict
    def plot(self, path: str | os.PathLike[str] | None = None, *, overwrite: bool = False) -> "Figure":
        """Draw each result against the epochs. The figure is saved to `path`, or else shown.

        A file at `path` that is not a plot is replaced only with `overwrite=True`.
        """
        with plots.drawing(path, overwrite) as figure:
            plots.history(figure, self)
        return figure
