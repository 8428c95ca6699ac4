"""Time `adamas.matmul` against `numpy.matmul` in all eight orders of A, B and the result, with `out=`.

Each library has a process of its own, and they take turns. A turn goes through the orders several times, so
that a slow moment of the machine falls on them all, and keeps each one's median. The table has medians over
the rounds. It fails if a product is wrong.
"""

import argparse
import itertools
import json
import sys
import time
from collections.abc import Callable, Iterator

import numpy as np

from adamas.bench.machine import describe_cpu
from adamas.bench.results import Spread
from adamas.bench.workers import ChildError
from adamas.bench.workloads import Array
from benchmarks.options import positive_integer
from benchmarks.processes import run_python
from benchmarks.report import aligned

ORDERS = ["".join(order) for order in itertools.product("CF", repeat=3)]
SHAPES = [
    *(f"{n}x{n}x{n}" for n in (4, 8, 16, 32, 64, 100, 128, 256, 512, 1000, 1024, 2048)),
    *("4x2048x16", "64x256x128", "2048x64x64", "64x2048x64", "64x64x2048", "2048x64x2048", "300x1500x700"),
]
"""Rows, depth and columns."""
_PASSES = 7
_LEAST_SECONDS = 0.004


def _seconds(matmul: Callable[..., object], a: Array, b: Array, out: Array, calls: int) -> float:
    started = time.perf_counter()
    for _ in range(calls):
        matmul(a, b, out=out)
    return (time.perf_counter() - started) / calls


def turn(library: str, shapes: list[str]) -> list[list[float]]:
    """Seconds a call, by shape and by order."""
    matmul, random, found = __import__(library).matmul, np.random.default_rng(0), []
    for shape in shapes:
        rows, depth, columns = map(int, shape.split("x"))
        given = [
            random.normal(size=size).astype("f")
            for size in ((rows, depth), (depth, columns), (rows, columns))
        ]
        arrays = [{order: np.array(array, order=order) for order in "CF"} for array in given]
        trials = [[both[letter] for both, letter in zip(arrays, order, strict=True)] for order in ORDERS]
        # einsum starts no BLAS threads, which would spin while Adamas is timed.
        probe = random.normal(size=columns)
        expected = np.einsum("ij,j", given[0], np.einsum("jk,k", given[1], probe))
        for a, b, out in trials:
            out[...] = np.nan
            matmul(a, b, out=out)
            if not np.allclose(np.einsum("ik,k", out, probe), expected, 0, 1e-4 * np.abs(expected).max()):
                sys.exit(f"a wrong product at {shape}")
        calls = int(_LEAST_SECONDS / min(_seconds(matmul, *trials[0], 1) for _ in range(3))) + 1
        passes = [[_seconds(matmul, *trial, calls) for trial in trials] for _ in range(_PASSES)]
        found.append(np.median(passes, axis=0).tolist())
    return found


def report(shapes: list[str], ours: Array, theirs: Array) -> Iterator[str]:
    """From seconds by round, shape and order."""
    rows = [
        ("shape", *ORDERS, "slowest/fastest", "NumPy, median", "its slowest/fastest", "speed against NumPy")
    ]
    for place, shape in enumerate(shapes):
        own, other = (1e6 * np.median(times[:, place], axis=0) for times in (ours, theirs))
        ratio = Spread.of((np.median(theirs[:, place], axis=1) / np.median(ours[:, place], axis=1)).tolist())
        times = [f"{n:,.0f}" if n >= 100 else f"{n:.3g}" for n in (*own, np.median(other))]
        own_range, other_range = (f"{each.max() / each.min():.2f}" for each in (own, other))
        rows.append((shape, *times[:-1], own_range, times[-1], other_range, f"{ratio:.2f}"))
    yield "Microseconds a call. The letters are the orders of A, B and the result."
    yield from aligned(rows)


def _shape(text: str) -> str:
    if len([positive_integer(length) for length in text.split("x")]) != 3:
        raise argparse.ArgumentTypeError(f"expected ROWSxDEPTHxCOLUMNS, not {text!r}")
    return text


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.orders", description=__doc__)
    parser.add_argument("shapes", nargs="*", type=_shape, default=SHAPES, metavar="ROWSxDEPTHxCOLUMNS")
    parser.add_argument("--rounds", type=positive_integer, default=5, help="default: 5")
    options = parser.parse_args(arguments)
    print(f"{describe_cpu()}, NumPy {np.__version__}", flush=True)
    times: dict[str, list] = {"adamas": [], "numpy": []}
    for number in range(options.rounds):
        for library in list(times)[:: -1 if number % 2 else 1]:
            script = f"from benchmarks.orders import turn; print(turn({library!r}, {options.shapes}))"
            try:
                times[library].append(json.loads(run_python(["-c", script], {})))
            except ChildError as error:
                sys.exit(f"{library} failed with {error}")
    print("\n".join(report(options.shapes, *map(np.array, times.values()))))


if __name__ == "__main__":
    main()
