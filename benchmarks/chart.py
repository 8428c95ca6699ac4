"""Draw Adamas's speed over the fastest peer, by workload, from what `benchmarks.race --json` wrote.

Where several files have a workload, the last counts. The random CNNs share one bar, unless `--each` is given:
its length is their geometric mean, and its whiskers are the least and the greatest of their medians.
"""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from adamas.bench.charts import INCHES_PER_BAR, Bar, draw_bars, new_figure
from adamas.bench.results import Spread
from adamas.bench.workloads import RANDOM_CNNS
from adamas.errors import AdamasError

PEERS = {"torch": "PyTorch", "torch-compile": "torch.compile", "keras": "Keras", "jax": "JAX"}


def bars_of(documents: Sequence[Any], *, each: bool) -> list[Bar]:
    races = {race["workload"]: race for document in documents for race in document["races"]}
    bars = {}
    for name, race in races.items():
        if not race["valid"] or not (speedup := race["speedup"]):
            raise AdamasError(f"{name} has no result: a contender failed, a loss was wrong, or no peer ran.")
        lead = Spread(speedup["median"], speedup["low"], speedup["high"])
        bars[name] = Bar(name, lead, f"{lead.median:.2f}x {PEERS.get(speedup['peer'], speedup['peer'])}")
    if not bars:
        raise AdamasError("There is no race to draw.")
    leads = [bar.length.median for name, bar in bars.items() if name in RANDOM_CNNS]
    if each or len(leads) < 2:
        return [*bars.values()]
    low, high = min(leads), max(leads)
    together = Spread(min(max(geometric_mean(leads), low), high), low, high)
    label = f"{len(leads)} random CNNs\n(least to most)"
    named = (bar for name, bar in bars.items() if name not in RANDOM_CNNS)
    return [*named, Bar(label, together, f"{together.median:.2f}x, geometric mean")]


def draw(path: Path, bars: Sequence[Bar], machine: str) -> None:
    with new_figure(path) as figure:
        figure.set_size_inches(8.5, 1.2 * INCHES_PER_BAR * len(bars) + 1.2)
        axes = figure.add_subplot()
        draw_bars(axes, bars, len(bars))
        axes.axvline(1, color="0.15", linestyle=":", linewidth=1)
        axes.set_xlim(right=max(axes.get_xlim()[1], 1.3))
        axes.xaxis.set_major_formatter("{x:g}x")
        axes.set_xlabel(f"The median and range of the rounds\n{machine}", color="0.3")
        axes.set_title("Adamas's training speed over the fastest peer's", loc="left", fontweight="bold")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.chart", description=__doc__)
    parser.add_argument("races", nargs="+", type=Path, metavar="JSON")
    parser.add_argument("picture", type=Path, help="a .png, .svg or .pdf file")
    parser.add_argument("--each", action="store_true", help="a bar for each random CNN")
    options = parser.parse_args(arguments)
    try:
        documents = [json.loads(path.read_bytes()) for path in options.races]
        bars = bars_of(documents, each=options.each)
        machines = "; ".join(dict.fromkeys(document["machine"] for document in documents))
    except (OSError, ValueError, KeyError, TypeError) as error:
        sys.exit(f"Expected what `python -m benchmarks.race --json` writes, but met {error!r}.")
    draw(options.picture, bars, machines)


if __name__ == "__main__":
    try:
        main()
    except AdamasError as error:
        sys.exit(str(error))
