"""Bench results as bar charts. Matplotlib is imported on first use."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from textwrap import shorten
from typing import TYPE_CHECKING

from adamas.bench.contenders import ADAMAS
from adamas.bench.results import BenchResults, Spread, workloads_in
from adamas.bench.tables import rounded
from adamas.errors import AdamasError
from adamas.training.reports import plots

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

INCHES_PER_BAR = 0.27

_MAX_BARS = 600
_MAX_LABEL = 30
_ADAMAS_COLOURS = ("#2a6fb0", "#d9822b", "#3f9b62", "#9067b5", "#c4504f", "#2aa1a8")
_PEER_COLOUR = "#a9afb6"


@dataclass(frozen=True)
class Bar:
    label: str
    length: Spread
    text: str
    colour: str = _ADAMAS_COLOURS[0]


@contextmanager
def new_figure(path: Path, overwrite: bool = False) -> Iterator["Figure"]:
    """Yield a figure, and save it at `path` when the block ends.

    Text stays text in an SVG or a PDF, so that it can be searched and the viewer can supply missing glyphs.
    """
    plots.check(path, overwrite)
    import matplotlib

    with matplotlib.rc_context({"svg.fonttype": "none", "pdf.fonttype": 42}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        with plots.drawing(path, overwrite) as figure:
            yield figure


def draw_bars(axes: "Axes", bars: Sequence[Bar], slots: int) -> None:
    """Draw horizontal bars, with whiskers for their ranges, in axes that have room for `slots` of them."""
    lengths = [bar.length for bar in bars]
    axes.barh(
        range(len(bars)),
        [length.median for length in lengths],
        0.7,
        color=[bar.colour for bar in bars],
        xerr=[[s.median - s.low for s in lengths], [s.high - s.median for s in lengths]],
        error_kw={"ecolor": "0.15", "elinewidth": 0.9, "capsize": 2},
    )
    for slot, bar in enumerate(bars):
        axes.annotate(bar.text, (bar.length.high, slot), (5, 0), textcoords="offset points", va="center")
    axes.set_yticks(range(len(bars)), [bar.label for bar in bars])
    axes.set(xlim=(0, 1.3 * max(length.high for length in lengths)), ylim=(slots - 0.4, -0.6))
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right"]].set_visible(False)


def draw_results(path: Path, files: Mapping[str, BenchResults], overwrite: bool = False) -> None:
    """Draw a panel for each workload. With several files, each has a colour, and its label on its bars."""
    prefixes = {label: f"{label[-_MAX_LABEL:]}: " if len(files) > 1 else "" for label in files}
    colours = dict(zip(files, cycle(_ADAMAS_COLOURS)))
    panels = {
        workload: [
            Bar(
                prefixes[label] + timing.configuration.name,
                timing.samples_per_second,
                rounded(timing.samples_per_second.median),
                colours[label] if timing.configuration.library == ADAMAS else _PEER_COLOUR,
            )
            for label, results in files.items()
            for timing in results.timings_of(workload)
        ]
        for workload in workloads_in(files.values())
    }
    slots = max(map(len, panels.values()))
    if (count := max(slots, 6) * len(panels)) > _MAX_BARS:
        raise AdamasError(
            f"This chart needs room for {count:,} bars, past the limit of {_MAX_BARS}. Draw fewer files or "
            "workloads."
        )
    columns = min(len(panels), 2)
    rows = math.ceil(len(panels) / columns)
    margin = 0.08 * max(len(bar.label) for bars in panels.values() for bar in bars)
    machines = [prefixes[label] + shorten(results.machine, 100) for label, results in files.items()]
    with new_figure(path, overwrite) as figure:
        from matplotlib.ticker import EngFormatter, MaxNLocator

        height = rows * (INCHES_PER_BAR * slots + 0.75) + 0.25 * len(machines) + 0.5
        figure.set_size_inches(max(columns * (3.8 + margin), 7.5), height)
        figure.suptitle(
            "\n".join(["Samples trained a second: the median and range of the rounds", *machines])
        )
        for number, (workload, bars) in enumerate(panels.items(), 1):
            axes = figure.add_subplot(rows, columns, number)
            draw_bars(axes, bars, slots)
            title = f"{workload.name}, in batches of {workload.batch_size:,}"
            axes.set_title(title, loc="left", fontweight="bold", size=10)
            axes.xaxis.set(major_locator=MaxNLocator(4), major_formatter=EngFormatter(sep=""))
