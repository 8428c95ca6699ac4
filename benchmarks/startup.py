"""Measure how soon Adamas starts: each figure is the median and range over fresh processes.

"import adamas" is that statement alone. "First step" runs from just before the process is started to
the return of a `fit` of mnist_cnn on one batch of the MNIST sample, so it takes in the interpreter's
start, imports, loading the sample, building and compiling. Cold is with an empty ADAMAS_CACHE; warm is
with the cache that the cold process left. One untimed process goes first, to fill the operating
system's file cache. The last two lines time building an LSTM of 64 units and compiling its training
step, with an empty cache and no step taken, for two lengths of sequence.
"""

import sys
import time
from tempfile import TemporaryDirectory

from adamas.bench.machine import describe_cpu
from adamas.bench.results import Spread
from adamas.bench.worker import ChildError
from benchmarks.harness import new_parser, run_python

IMPORT = """
import time
started = time.perf_counter()
import adamas
print(time.perf_counter() - started)
"""

# The wall clock is the one that every platform shares between processes.
FIRST_STEP = """
import time
from adamas.data import datasets
from adamas.bench.contenders.with_adamas import AdamasTrainer
from adamas.bench.workloads import WORKLOADS
workload = WORKLOADS["mnist_cnn"]
(images, labels), _ = datasets.load("mnist-sample")
AdamasTrainer(workload, seed=0).fit(images[: workload.batch_size], labels[: workload.batch_size])
print(time.time())
"""

COMPILING = """
import sys, time, numpy as np, adamas as ad
x = np.zeros((32, int(sys.argv[1]), 8), np.float32)
started = time.perf_counter()
model = ad.Sequential([ad.Input(x.shape[1:]), ad.LSTM(64), ad.Dense(1)], device="cpu")
model.fit(x, np.zeros(32), loss="mse", epochs=0, verbose=False)
print(time.perf_counter() - started)
"""


def time_compiling(length: int) -> float:
    with TemporaryDirectory() as cache:
        return float(run_python(["-c", COMPILING, str(length)], {"ADAMAS_CACHE": cache}))


def time_first_step(cache: str) -> float:
    started = time.time()
    return float(run_python(["-c", FIRST_STEP], {"ADAMAS_CACHE": cache})) - started


def measure_round() -> dict[str, float]:
    with TemporaryDirectory() as cache:
        return {
            "import adamas": float(run_python(["-c", IMPORT], {"ADAMAS_CACHE": cache})),
            "first step, cold cache": time_first_step(cache),
            "first step, warm cache": time_first_step(cache),
            **{f"LSTM of {length:,} steps": time_compiling(length) for length in (100, 1000)},
        }


def main() -> None:
    options = new_parser("startup", __doc__).parse_args()
    print(describe_cpu(), flush=True)
    try:
        with TemporaryDirectory() as cache:
            time_first_step(cache)
        rounds = [measure_round() for _ in range(options.rounds)]
    except ChildError as error:
        sys.exit(f"Adamas failed with {error}")
    print(f"Seconds, median (range) of {options.rounds} processes:")
    for label in rounds[0]:
        print(f"{label:<24}{Spread.of(times[label] for times in rounds):.3f}")


if __name__ == "__main__":
    main()
