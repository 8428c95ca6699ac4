"""Speeds as bars with their spread. Matplotlib is imported on first use."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from textwrap import shorten
from typing import TYPE_CHECKING

from adamas.bench.contenders import ADAMAS
from adamas.bench.records import Record
from adamas.bench.results import Spread
from adamas.bench.tables import rounded, tasks_of
from adamas.errors import AdamasError
from adamas.training.reports import plots

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_BARS = 600

_OURS = ("#2a6fb0", "#d9822b", "#3f9b62", "#9067b5", "#c4504f", "#2aa1a8")
_THEIRS = "#a9afb6"
_LONGEST_LABEL = 30
_INCHES_A_BAR = 0.27


@dataclass(frozen=True)
class Bar:
    label: str
    length: Spread
    text: str
    colour: str = _OURS[0]


@contextmanager
def _drawing(path: Path, overwrite: bool = False) -> Iterator["Figure"]:
    """Text stays text in an SVG or a PDF, for searching, and so that the viewer finds any missing letter."""
    plots.check(path, overwrite)
    import matplotlib

    with matplotlib.rc_context({"svg.fonttype": "none", "pdf.fonttype": 42}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        with plots.drawing(path, overwrite) as figure:
            yield figure


def _draw(axes: "Axes", bars: Sequence[Bar], places: int) -> None:
    lengths = [bar.length for bar in bars]
    whiskers = [[s.median - s.low for s in lengths], [s.high - s.median for s in lengths]]
    colours, style = [bar.colour for bar in bars], {"ecolor": "0.15", "elinewidth": 0.9, "capsize": 2}
    axes.barh(
        range(len(bars)), [s.median for s in lengths], 0.7, color=colours, xerr=whiskers, error_kw=style
    )
    for place, bar in enumerate(bars):
        axes.annotate(bar.text, (bar.length.high, place), (5, 0), textcoords="offset points", va="center")
    axes.set_yticks(range(len(bars)), [bar.label for bar in bars])
    axes.set(xlim=(0, 1.3 * max(s.high for s in lengths)), ylim=(places - 0.4, -0.6))
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right"]].set_visible(False)


def draw_records(path: Path, records: Mapping[str, Record], overwrite: bool = False) -> None:
    """A panel for each workload. With several records, each has a colour, and its name on its bars."""
    prefixes = {label: f"{label[-_LONGEST_LABEL:]}: " if len(records) > 1 else "" for label in records}
    panels = {
        task: [
            Bar(
                prefixes[label] + timing.entrant.name,
                timing.samples_a_second,
                rounded(timing.samples_a_second.median),
                _OURS[number % len(_OURS)] if timing.entrant.library == ADAMAS else _THEIRS,
            )
            for number, (label, record) in enumerate(records.items())
            for timing in record.timings_of(task)
        ]
        for task in tasks_of(records)
    }
    places = max(map(len, panels.values()))
    if (count := max(places, 6) * len(panels)) > MAX_BARS:
        raise AdamasError(
            f"This chart needs room for {count:,} bars, past the limit of {MAX_BARS}. Draw fewer files or "
            "workloads."
        )
    across = min(len(panels), 2)
    down = math.ceil(len(panels) / across)
    margin = 0.08 * max(len(bar.label) for bars in panels.values() for bar in bars)
    machines = [prefixes[label] + shorten(r.machine, 100) for label, r in records.items()]
    with _drawing(path, overwrite) as figure:
        from matplotlib.ticker import EngFormatter, MaxNLocator

        height = down * (_INCHES_A_BAR * places + 0.75) + 0.25 * len(machines) + 0.5
        figure.set_size_inches(max(across * (3.8 + margin), 7.5), height)
        figure.suptitle(
            "\n".join(["Samples trained a second: the median and range of the rounds", *machines])
        )
        for number, (task, bars) in enumerate(panels.items(), 1):
            _draw(axes := figure.add_subplot(down, across, number), bars, places)
            axes.set_title(
                f"{task.name}, in batches of {task.batch_size:,}", loc="left", fontweight="bold", size=10
            )
            axes.xaxis.set(major_locator=MaxNLocator(4), major_formatter=EngFormatter(sep=""))


def draw_leads(path: Path, leads: Sequence[Bar], machine: str) -> None:
    """Adamas's speed over that of the fastest peer."""
    with _drawing(path) as figure:
        figure.set_size_inches(8.5, 1.2 * _INCHES_A_BAR * len(leads) + 1.2)
        _draw(axes := figure.add_subplot(), leads, len(leads))
        axes.axvline(1, color="0.15", linestyle=":", linewidth=1)
        axes.set_xlim(right=max(axes.get_xlim()[1], 1.3))
        axes.xaxis.set_major_formatter("{x:g}x")
        axes.set_xlabel(f"The median and range of the rounds\n{machine}", color="0.3")
        axes.set_title("Adamas's training speed over the fastest peer's", loc="left", fontweight="bold")
