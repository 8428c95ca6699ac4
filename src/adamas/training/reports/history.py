"""The results that `fit` returns."""

import os
from typing import TYPE_CHECKING, Any

from adamas.arguments import strict
from adamas.training.reports import plots

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class History(dict[str, list[Any]]):
    """A dictionary of the results of a fit, with a list entry for each epoch.

    The keys are `"loss"` and each metric's name. With validation, each also appears with the prefix `"val_"`.

    Attributes:
        waited: The share of the fit's time, from 0 to 1, that it spent waiting for data.

    Example:
        >>> model = ad.Sequential([ad.Input((2,)), ad.Dense(1)])
        >>> x, y = np.eye(2), np.ones(2)
        >>> history = model.fit(x, y, epochs=3, loss="mse", validation=(x, y), verbose=False)
        >>> list(history), len(history["loss"])
        (['loss', 'val_loss'], 3)
    """

    waited = 0.0

    @property
    def history(self) -> "History":
        """This same dictionary, so that code written for Keras can read `history.history["loss"]`."""
        return self

    @strict
    def plot(self, path: str | os.PathLike[str] | None = None, *, overwrite: bool = False) -> "Figure":
        """Draw each result against the epochs, with its validation curve in the same panel.

        Args:
            path: The PNG, SVG, PDF or JPEG file to save the figure to. Without one, the figure is shown.
            overwrite: Whether to replace a file at `path` that is not a plot.

        Returns:
            The Matplotlib figure.

        Example:
            >>> model = ad.Sequential([ad.Input((2,)), ad.Dense(1)])
            >>> history = model.fit(np.eye(2), np.ones(2), epochs=3, loss="mse", verbose=False)
            >>> figure = history.plot("history.png")
        """
        with plots.drawing(path, overwrite) as figure:
            plots.draw_history(figure, self)
        return figure
