"""What each of two ranks runs: `measure FOLDER ROUNDS WORKLOAD`. Rank 0 prints the measurements as JSON."""

import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter, sleep

import numpy as np

import adamas as ad
from adamas.bench.contenders.with_adamas import AdamasTrainer
from adamas.bench.data import BenchData
from adamas.bench.workloads import WORKLOADS
from adamas.distributed.world import world
from benchmarks.race.measure import warm_up_steps
from benchmarks.scaling.traffic import traffic

Work = Callable[[], object]
_SUMS = 20


def barrier() -> None:
    """Wait for the other rank while sleeping, so that an idle rank takes no CPU time from it."""
    from mpi4py import MPI

    request = MPI.COMM_WORLD.Ibarrier()
    while not request.Test():
        sleep(0.005)
    MPI.COMM_WORLD.Barrier()


def seconds_of(prepare: Callable[[], Work], count: int, *, on_both: bool) -> float:
    """Time the work that `prepare` returns, and return the slower rank's seconds divided by `count`."""
    work = prepare() if on_both or ad.rank() == 0 else lambda: None
    barrier()
    began = perf_counter()
    work()
    seconds = perf_counter() - began
    barrier()
    return max(world().gather("timing", seconds)) / count


def main(folder: str, rounds: str, name: str) -> None:
    workload, dataset = WORKLOADS[name], BenchData.load(Path(folder, name))
    batch, losses = workload.batch_size, {}
    steps = len(dataset.labels) // (2 * batch)

    def training(key: str, batch: int, distributed: bool) -> Work:
        """Warm up a new model. A trained one would differ in speed, since its activations have more zeros."""
        trainer = AdamasTrainer(workload, 0)
        options = {"loss": trainer.loss, "optimizer": trainer.optimizer, "metrics": ["accuracy"]}

        def train(steps: int) -> None:
            data = dataset.inputs[: steps * batch], dataset.labels[: steps * batch], batch
            history = trainer.model.fit(*data, verbose=False, distributed=distributed, **options)
            losses[key] = history["loss"][-1]

        train(warm_up_steps(steps))
        return partial(train, steps)

    def summing(size: int) -> Work:
        array = np.zeros(size // 4, np.float32)
        return lambda: [world().start_sum(array)() for _ in range(_SUMS)]

    size = traffic(workload, batch, 2).bytes
    cases = {
        "one": (partial(training, "one", batch, False), steps, False),
        "two": (partial(training, "two", batch, True), steps, True),
        "halves": (partial(training, "half", batch // 2, False), steps, True),
        "half": (partial(training, "half", batch // 2, False), steps, False),
        "doubled": (partial(training, "doubled", 2 * batch, True), steps, True),
        "tiny sum": (partial(summing, 4), _SUMS, True),
        "large sum": (partial(summing, size), _SUMS, True),
    }
    seconds = [
        {key: seconds_of(work, count, on_both=both) for key, (work, count, both) in cases.items()}
        for _ in range(int(rounds) + 1)
    ]
    if ad.rank() == 0:
        print(json.dumps({"rounds": seconds[1:], "losses": losses}))


if __name__ == "__main__":
    main(*sys.argv[1:])
