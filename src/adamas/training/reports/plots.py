"""Plotting a history, ROC curves and a confusion matrix. Matplotlib is imported on first use."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from adamas.arguments import flag
from adamas.destinations import as_path, check_replaceable, check_writable
from adamas.devices.base import Array
from adamas.errors import AdamasError, failing_to
from adamas.files import replacing
from adamas.training.metrics.accumulators import area_under

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Destination = str | os.PathLike[str] | None

_FORMATS = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
# Names come from the data, so a $ in one must not start a formula.
_PLAIN_TEXT = {"text.parse_math": False, "text.usetex": False, "axes.formatter.use_mathtext": False}
# These show that a file is a plot, and so may be replaced. Matplotlib names itself near the start of a PNG or
# an SVG file, and `drawing` adds the same to a JPEG. A paper that embeds a plot has that name too, so a PDF
# is recognised by its header.
_SIGNATURE = b"Matplotlib v"
_PDF_START = b"%PDF-1.4\n%\xac\xdc \xab\xba"
_MAX_PANELS_ACROSS = 3
_MAX_MARKED_EPOCHS = 30
_MAX_NAMED_CURVES = 10
_MAX_ANNOTATED_CLASSES = 20
_MAX_NAMED_CLASSES = 40
_MAX_LABEL_LENGTH = 30


def check(given: Destination, overwrite: bool = False) -> Path | None:
    """Raise now if `drawing` could not save to this path. Return it as a `Path`, or None for no file."""
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise AdamasError('Plots need Matplotlib. In a clone of Adamas: pip install ".[plot]"') from None
    if given is None:
        return None
    path = as_path(given, "a picture")
    if path.suffix.lower() not in _FORMATS:
        raise AdamasError(f"Cannot save to {path}: a picture's name must end in {', '.join(_FORMATS)}.")
    check_writable(path, "plot.png")
    check_replaceable(path, "a plot", _is_plot, flag("overwrite", overwrite))
    return path


def _is_plot(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(2048)
    return start.startswith(_PDF_START) if start.startswith(b"%PDF") else _SIGNATURE in start


@contextmanager
def drawing(given: Destination, overwrite: bool = False) -> Iterator["Figure"]:
    """Yield a new figure, and then save it, or show it if there is no path. Only showing uses pyplot."""
    path = check(given, overwrite)
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(_PLAIN_TEXT):  # type: ignore[arg-type]
        if path is None:
            with _shown_figure() as figure:
                yield figure
            return
        figure = Figure(layout="constrained")
        yield figure
        file_format = path.suffix[1:].lower()
        options: dict[str, Any] = {}
        if file_format in ("jpg", "jpeg"):
            options["pil_kwargs"] = {"comment": _SIGNATURE + matplotlib.__version__.encode()}
        with failing_to(f"save {path}"), replacing(path) as file:
            figure.savefig(file, format=file_format, dpi=150, bbox_inches="tight", **options)


@contextmanager
def _shown_figure() -> Iterator["Figure"]:
    from matplotlib import pyplot

    figure = pyplot.figure(layout="constrained")
    try:
        yield figure
    except BaseException:
        pyplot.close(figure)
        raise
    if figure.canvas.required_interactive_framework:
        pyplot.show()
    else:
        pyplot.close(figure)  # A notebook shows the figure that is returned, and would show this one too.


def _style_axes(axes: "Axes") -> None:
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)


def draw_history(figure: "Figure", results: Mapping[str, Sequence[Any]]) -> None:
    """Draw a panel for each result that is a number, with its training and validation curves."""
    from matplotlib.ticker import MaxNLocator

    curves = {name: values for name, values in results.items() if len(values) and np.ndim(values[0]) == 0}
    names = [name for name in curves if not (name.startswith("val_") and name[4:] in curves)]
    if not names:
        raise AdamasError("There is nothing to plot: this history has no epochs.")
    down = math.ceil(len(names) / _MAX_PANELS_ACROSS)
    across = math.ceil(len(names) / down)
    figure.set_size_inches(4.4 * across + 0.4, 3.4 * down)
    for number, name in enumerate(names, 1):
        axes = figure.add_subplot(down, across, number)
        for key, label in ((name, "training"), (f"val_{name}", "validation")):
            if values := curves.get(key):
                marker = "o" if len(values) <= _MAX_MARKED_EPOCHS else None
                axes.plot(range(1, len(values) + 1), values, marker=marker, markersize=3.5, label=label)
        axes.set(title=name, xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
        if len(axes.lines) > 1:
            axes.legend(frameon=False)
        _style_axes(axes)


def class_names(labels: object, count: int, prefix: str = "") -> list[str]:
    """Return `count` short names: the labels, or else `prefix` followed by each class's number."""
    if labels is None:
        return [f"{prefix}{number}" for number in range(count)]
    given = labels.tolist() if isinstance(labels, np.ndarray) else labels
    if not isinstance(given, list | tuple | range) or len(given) != count:
        raise AdamasError(f"labels must be a list of {count} names, one a class, but is {repr(labels)[:80]}.")
    names = (" ".join(str(label).split()) for label in given)
    return [name if len(name) <= _MAX_LABEL_LENGTH else f"{name[: _MAX_LABEL_LENGTH - 1]}…" for name in names]


def draw_roc(figure: "Figure", curves: Mapping[int, tuple[Array, Array]], names: Sequence[str]) -> None:
    """Draw each class's curve. If there are many, those with the least area are named and the rest grey."""
    if not curves:
        raise AdamasError("A ROC curve needs rows both in a class and outside it, but y has only one kind.")
    areas = {column: area_under(*curve) for column, curve in curves.items()}
    named = sorted(sorted(areas, key=areas.__getitem__)[:_MAX_NAMED_CURVES])
    figure.set_size_inches(5.4, 5.4)
    axes = figure.add_subplot()
    axes.plot([0, 1], [0, 1], color="0.6", linestyle=":", linewidth=1)
    for column in curves.keys() - named:
        axes.plot(*curves[column], color="0.8", linewidth=0.7)
    lines = [axes.plot(*curves[column], linewidth=1.5)[0] for column in named]
    heading = f"the {len(named)} lowest of {len(curves)}" if len(named) < len(curves) else None
    legend = axes.legend(lines, ["x"] * len(lines), loc="lower right", title=heading, fontsize="small")
    for text, column in zip(legend.get_texts(), named, strict=True):
        text.set_text(f"{names[column]}  ({areas[column]:.3f})")  # `legend` drops labels that start with _.
    mean = sum(areas.values()) / len(areas)
    axes.set(
        title=f"ROC curve, AUC {mean:.3f}" if len(curves) == 1 else f"ROC curves, mean AUC {mean:.3f}",
        xlabel="false positive rate",
        ylabel="true positive rate",
        xlim=(-0.01, 1.01),
        ylim=(-0.01, 1.01),
        aspect="equal",
    )
    _style_axes(axes)


def draw_confusion(figure: "Figure", matrix: Array, names: Sequence[str]) -> None:
    """Colour each cell by its share of its true class, so that a rare class is as legible as a common one."""
    from matplotlib.ticker import PercentFormatter

    count = len(matrix)
    shares = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1e-300)
    side = min(max(0.5 * count + 1.5, 4.2), 11)
    margin = 0.06 * max(map(len, names))
    figure.set_size_inches(side + 1 + margin, side + margin / 2)
    figure.set_layout_engine("compressed")
    axes = figure.add_subplot()
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
    figure.colorbar(image, ax=axes, label="share of the true class", format=PercentFormatter(1))
    axes.set(title="Confusion matrix", xlabel="predicted class", ylabel="true class")
    if count <= _MAX_NAMED_CLASSES:
        is_long = max(map(len, names)) * count > 8 * side
        slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if is_long else {}
        axes.set_xticks(range(count), names, **slant)
        axes.set_yticks(range(count), names)
        axes.tick_params(length=0)
    if count <= _MAX_ANNOTATED_CLASSES:
        for (true, predicted), weight in np.ndenumerate(matrix):
            text = f"{weight:,.0f}" if weight >= 100 or weight == round(weight) else f"{weight:.3g}"
            colour = "0.15" if weight else "0.7"
            if shares[true, predicted] > 0.55:
                colour = "white"
            size = "small" if len(text) <= 6 else "xx-small"
            if count <= 5:
                size = "medium"
            axes.text(predicted, true, text, ha="center", va="center", color=colour, fontsize=size)
