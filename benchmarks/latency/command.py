"""Time `predict` against ONNX Runtime, NumPy, PyTorch and Keras, from a NumPy array to a new NumPy array.

Each contender has the same weights and a process of its own, and they alternate. A run times the first
call, then each call of a tight loop, then each of a loop that sleeps for 1 ms between calls, and then
batches. Every figure is the median over the rounds. It fails if the answers differ.

"keras" is a `tf.function` on TensorFlow, and "keras-adamas" is Keras's own `predict(x, verbose=0)` on Adamas.
"""

import statistics
import sys
from collections.abc import Iterator
from functools import reduce
from importlib.util import find_spec
from operator import getitem

import numpy as np

from adamas.bench.contenders import KERAS_ON_ADAMAS, contender_of, is_adamas
from adamas.bench.machine import describe_cpu
from adamas.bench.results import Spread
from adamas.training.reports.text import table
from benchmarks.harness import alternate, call_in_fresh_process, new_parser, positive_integer
from benchmarks.latency import soak
from benchmarks.latency.contenders import CONTENDERS, NETWORKS
from benchmarks.latency.measure import PERCENTILES, measure

BATCHES = (1, 4, 16, 64, 256, 1024, 4096)
TOLERANCE = 1e-4

Runs = dict[str, list[dict]]
"""What `measure` returned, by contender and by round."""


def _figures(runs: list[dict], *path: object) -> list[float]:
    return [reduce(getitem, path, run) for run in runs]


def _microseconds(runs: list[dict], *path: object) -> str:
    median = 1e6 * statistics.median(_figures(runs, *path))
    return f"{median:,.0f}" if median >= 100 else f"{median:.3g}"


def _ratio(runs: Runs, peer: str, *path: object) -> Spread:
    return Spread.of(np.divide(_figures(runs[peer], *path), _figures(runs["adamas"], *path)).tolist())


def report(runs: Runs, batches: list[int]) -> Iterator[str]:
    columns = [(loop, index) for loop in ("tight", "paused") for index in range(len(PERCENTILES))]
    yield "\ntiny_mlp, one row, in microseconds"
    rows = [("contender", "first call", *(f"{loop} p{PERCENTILES[index]}" for loop, index in columns))]
    for name in runs:
        rows.append(
            (name, *(_microseconds(runs[name], "tiny_mlp", *path) for path in [("first",), *columns]))
        )
    yield table(rows, text_columns=1)
    loaded = _microseconds(runs["adamas"], "tiny_mlp", "first after loading")
    yield f"After loading, Adamas's first call took {loaded}."
    for peer in list(runs)[1:]:
        tight, paused = (_ratio(runs, peer, "tiny_mlp", loop, 0) for loop in ("tight", "paused"))
        yield f"Adamas is {tight:.1f} times as fast as {peer}, and {paused:.1f} with pauses."
    for network in NETWORKS:
        names = [name for name in runs if network in runs[name][0]]
        rows = [("rows", *names, "Adamas against the fastest peer")]
        for batch in map(str, batches):
            path = network, "batches", batch
            ratios = (_ratio(runs, peer, *path) for peer in names if not is_adamas(peer))
            lead = min(ratios, key=lambda ratio: ratio.median, default=None)
            rows.append(
                (batch, *(_microseconds(runs[name], *path) for name in names), f"{lead:.2f}" if lead else "")
            )
        yield f"\n{network}, in microseconds a call"
        yield table(rows, text_columns=1)


def disagreements(runs: Runs) -> list[str]:
    return [
        f"{name}'s answers for {network} are not Adamas's."
        for name in runs
        for network, figures in runs[name][0].items()
        if not np.allclose(figures["answers"], runs["adamas"][0][network]["answers"], TOLERANCE, TOLERANCE)
    ]


def main(arguments: list[str] | None = None) -> None:
    parser = new_parser("latency", __doc__)
    add = parser.add_argument
    add("--peers", nargs="*", choices=list(CONTENDERS)[1:], default=list(CONTENDERS)[1:])
    add("--seconds", type=float, default=3, help="for each loop; default: 3")
    add("--batches", type=positive_integer, nargs="+", default=list(BATCHES))
    add("--calls", type=positive_integer, default=1_000_000, help="over which to watch memory")
    options = parser.parse_args(arguments)
    names = ["adamas", *options.peers]
    if absent := [
        library for name in names for library in CONTENDERS[name].libraries if not find_spec(library)
    ]:
        sys.exit(
            f'{", ".join(absent)}: not installed. Use pip install ".[peers]", or leave it out of --peers.'
        )
    print(describe_cpu(), flush=True)

    def run(name: str) -> dict:
        variables = contender_of(name).environment() if name in ("torch", "keras", KERAS_ON_ADAMAS) else {}
        return call_in_fresh_process(
            name, measure, name, options.seconds, options.batches, environment=variables
        )

    runs = alternate(names, options.rounds, run)
    print("\n".join(report(runs, options.batches)))
    print(f"\n{soak.check_memory(options.calls)}\n{soak.check_steps()}")
    if problems := disagreements(runs):
        sys.exit("\n".join(problems))
