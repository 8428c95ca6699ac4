"""Time `adamas.matmul` against `numpy.matmul` in all eight orders of A, B and the result, with `out=`.

Each library has a process of its our_us, and they alternate. A run goes through the orders several times, so
that a slow moment of the machine falls on them all, and keeps each one's median. The table has medians over
the rounds. It fails if a product is wrong.
"""

import argparse
import itertools
import sys
import time
from collections.abc import Callable, Iterator

import numpy as np

from adamas.bench.machine import describe_cpu
from adamas.bench.results import Spread
from adamas.bench.workloads import Array
from adamas.training.reports.text import table
from benchmarks.harness import alternate, call_in_fresh_process, new_parser, positive_integer

ORDERS = ["".join(order) for order in itertools.product("CF", repeat=3)]
SHAPES = [
    *(f"{n}x{n}x{n}" for n in (4, 8, 16, 32, 64, 100, 128, 256, 512, 1000, 1024, 2048)),
    *("4x2048x16", "64x256x128", "2048x64x64", "64x2048x64", "64x64x2048", "2048x64x2048", "300x1500x700"),
]
"""Each is ROWSxDEPTHxCOLUMNS."""
_PASSES = 7
_MIN_SECONDS = 0.004


def _seconds(matmul: Callable[..., object], a: Array, b: Array, out: Array, calls: int) -> float:
    started = time.perf_counter()
    for _ in range(calls):
        matmul(a, b, out=out)
    return (time.perf_counter() - started) / calls


def measure(library: str, shapes: list[str]) -> list[list[float]]:
    """Return the seconds per call, by shape and by order."""
    matmul = __import__(library).matmul
    random = np.random.default_rng(0)
    seconds = []
    for shape in shapes:
        rows, depth, columns = map(int, shape.split("x"))
        matrices = [
            random.normal(size=size).astype("f")
            for size in ((rows, depth), (depth, columns), (rows, columns))
        ]
        arrays = [{order: np.array(array, order=order) for order in "CF"} for array in matrices]
        trials = [[both[letter] for both, letter in zip(arrays, order, strict=True)] for order in ORDERS]
        # einsum starts no BLAS threads, which would spin while Adamas is timed.
        vector = random.normal(size=columns)
        expected = np.einsum("ij,j", matrices[0], np.einsum("jk,k", matrices[1], vector))
        for a, b, out in trials:
            out[...] = np.nan
            matmul(a, b, out=out)
            if not np.allclose(np.einsum("ik,k", out, vector), expected, 0, 1e-4 * np.abs(expected).max()):
                sys.exit(f"a wrong product at {shape}")
        calls = int(_MIN_SECONDS / min(_seconds(matmul, *trials[0], 1) for _ in range(3))) + 1
        passes = [[_seconds(matmul, *trial, calls) for trial in trials] for _ in range(_PASSES)]
        seconds.append(np.median(passes, axis=0).tolist())
    return seconds


def report(shapes: list[str], ours: Array, theirs: Array) -> Iterator[str]:
    """Yield the report's text. Both arrays hold seconds, by round, shape and order."""
    rows = [
        ("shape", *ORDERS, "slowest/fastest", "NumPy, median", "its slowest/fastest", "speed against NumPy")
    ]
    for index, shape in enumerate(shapes):
        our_us, their_us = (1e6 * np.median(times[:, index], axis=0) for times in (ours, theirs))
        ratio = Spread.of((np.median(theirs[:, index], axis=1) / np.median(ours[:, index], axis=1)).tolist())
        times = [f"{n:,.0f}" if n >= 100 else f"{n:.3g}" for n in (*our_us, np.median(their_us))]
        our_range, their_range = (f"{us.max() / us.min():.2f}" for us in (our_us, their_us))
        rows.append((shape, *times[:-1], our_range, times[-1], their_range, f"{ratio:.2f}"))
    yield "Microseconds a call. The letters are the orders of A, B and the result."
    yield table(rows, text_columns=1)


def _shape(text: str) -> str:
    if len([positive_integer(length) for length in text.split("x")]) != 3:
        raise argparse.ArgumentTypeError(f"expected ROWSxDEPTHxCOLUMNS, not {text!r}")
    return text


def main(arguments: list[str] | None = None) -> None:
    parser = new_parser("orders", __doc__)
    parser.add_argument("shapes", nargs="*", type=_shape, default=SHAPES, metavar="ROWSxDEPTHxCOLUMNS")
    options = parser.parse_args(arguments)
    print(f"{describe_cpu()}, NumPy {np.__version__}", flush=True)
    times = alternate(
        ("adamas", "numpy"),
        options.rounds,
        lambda name: call_in_fresh_process(name, measure, name, options.shapes),
    )
    print("\n".join(report(options.shapes, *map(np.array, times.values()))))


if __name__ == "__main__":
    main()
