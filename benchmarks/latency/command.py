"""Time `predict` against ONNX Runtime, NumPy, PyTorch and Keras, from a NumPy array to a new NumPy array.

Each contender has the same weights and a process of its own, and they take turns. A turn times the first
call, then each call of a tight loop, then each of a loop that sleeps for 1 ms between calls, and then
batches. Every figure is the median over the rounds. It fails if the answers differ.
"""

import argparse
import json
import statistics
import sys
from collections.abc import Iterator
from functools import reduce
from importlib.util import find_spec
from operator import getitem

import numpy as np

from adamas.bench.contenders import CONTENDERS as TRAINERS, MALLOC_TUNING
from adamas.bench.machine import describe_cpu
from adamas.bench.results import Spread
from adamas.bench.workers import ChildError
from benchmarks.latency import soak
from benchmarks.latency.child import PERCENTILES
from benchmarks.latency.contenders import CONTENDERS, NETWORKS
from benchmarks.options import positive_integer
from benchmarks.processes import run_python
from benchmarks.report import aligned

BATCHES = (1, 4, 16, 64, 256, 1024, 4096)
TOLERANCE = 1e-4

Turns = dict[str, list[dict]]


def _figures(turns: list[dict], *path: object) -> list[float]:
    return [reduce(getitem, path, turn) for turn in turns]


def _microseconds(turns: list[dict], *path: object) -> str:
    median = 1e6 * statistics.median(_figures(turns, *path))
    return f"{median:,.0f}" if median >= 100 else f"{median:.3g}"


def _ratio(turns: Turns, peer: str, *path: object) -> Spread:
    return Spread.of(np.divide(_figures(turns[peer], *path), _figures(turns["adamas"], *path)).tolist())


def report(turns: Turns, batches: list[int]) -> Iterator[str]:
    columns = [(loop, place) for loop in ("tight", "paused") for place in range(len(PERCENTILES))]
    yield "\ntiny_mlp, one row, in microseconds"
    yield from aligned(
        [
            ("contender", "first call", *(f"{loop} p{PERCENTILES[place]}" for loop, place in columns)),
            *(
                (name, *(_microseconds(own, "tiny_mlp", *path) for path in [("first",), *columns]))
                for name, own in turns.items()
            ),
        ]
    )
    loaded = _microseconds(turns["adamas"], "tiny_mlp", "first after loading")
    yield f"After loading, Adamas's first call took {loaded}."
    for peer in list(turns)[1:]:
        tight, paused = (_ratio(turns, peer, "tiny_mlp", loop, 0) for loop in ("tight", "paused"))
        yield f"Adamas is {tight:.1f} times as fast as {peer}, and {paused:.1f} with pauses."
    for network in NETWORKS:
        names = [name for name, own in turns.items() if network in own[0]]
        rows = [("rows", *names, "Adamas against the fastest peer")]
        for batch in map(str, batches):
            path = network, "batches", batch
            ratios = (_ratio(turns, peer, *path) for peer in names[1:])
            lead = min(ratios, key=lambda ratio: ratio.median, default=None)
            rows.append(
                (batch, *(_microseconds(turns[name], *path) for name in names), f"{lead:.2f}" if lead else "")
            )
        yield f"\n{network}, in microseconds a call"
        yield from aligned(rows)


def disagreements(turns: Turns) -> list[str]:
    return [
        f"{name}'s answers for {network} are not Adamas's."
        for name, own in turns.items()
        for network, found in own[0].items()
        if not np.allclose(found["answers"], turns["adamas"][0][network]["answers"], TOLERANCE, TOLERANCE)
    ]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.latency", description=__doc__)
    parser.add_argument("--peers", nargs="*", choices=list(CONTENDERS)[1:], default=list(CONTENDERS)[1:])
    parser.add_argument("--rounds", type=positive_integer, default=5, help="default: 5")
    parser.add_argument("--seconds", type=float, default=3, help="for each loop; default: 3")
    parser.add_argument("--batches", type=positive_integer, nargs="+", default=list(BATCHES))
    parser.add_argument(
        "--calls", type=positive_integer, default=1_000_000, help="over which to watch memory"
    )
    options = parser.parse_args(arguments)
    turns: Turns = {name: [] for name in ("adamas", *options.peers)}
    if absent := [
        library for name in turns for library in CONTENDERS[name].libraries if not find_spec(library)
    ]:
        sys.exit(
            f'{", ".join(absent)}: not installed. Use pip install ".[peers]", or leave it out of --peers.'
        )
    print(describe_cpu(), flush=True)
    for number in range(options.rounds):
        for name in list(turns)[:: -1 if number % 2 else 1]:
            environment = (
                {**TRAINERS[name].environment, **MALLOC_TUNING} if name in ("torch", "keras") else {}
            )
            command = ["-m", "benchmarks.latency.child", name, *map(str, (options.seconds, *options.batches))]
            try:
                turns[name].append(json.loads(run_python(command, environment)))
            except ChildError as error:
                sys.exit(f"{name} failed with {error}")
    print("\n".join(report(turns, options.batches)))
    print(f"\n{soak.memory(options.calls)}\n{soak.steps()}")
    if problems := disagreements(turns):
        sys.exit("\n".join(problems))
