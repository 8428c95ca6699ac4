"""Time the first training step of deep networks, from building the layers, with an empty cache."""

from tempfile import TemporaryDirectory

from adamas.bench.machine import describe_cpu
from adamas.bench.results import Spread
from benchmarks.harness import new_parser, run_python

FIRST_STEP = """
import sys, time, numpy as np, adamas as ad
x = np.zeros((32, 16), np.float32)
started = time.perf_counter()
layers = [ad.Dense(16, "relu") for _ in range(int(sys.argv[1]))]
model = ad.Sequential([ad.Input((16,)), *layers], device="cpu")
model.fit(x, x, loss="mse", verbose=False)
print(time.perf_counter() - started)
"""


def time_first_step(layers: int) -> float:
    with TemporaryDirectory() as cache:
        return float(run_python(["-c", FIRST_STEP, str(layers)], {"ADAMAS_CACHE": cache}))


def main() -> None:
    rounds = new_parser("depth", __doc__).parse_args().rounds
    print(f"{describe_cpu()}\nSeconds, median (range) of {rounds} processes:")
    for layers in (200, 1000, 2000):
        print(f"{layers:>5,} dense layers  {Spread.of(time_first_step(layers) for _ in range(rounds)):.2f}")


if __name__ == "__main__":
    main()
