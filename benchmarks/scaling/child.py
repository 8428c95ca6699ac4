"""What each of two ranks runs: `child ROWS ROUNDS WORKLOAD`. Rank 0 prints the measurements as JSON."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from time import perf_counter, sleep

import numpy as np

import adamas as ad
from adamas.bench.contenders.with_adamas import AdamasTrainer
from adamas.bench.rows import Rows
from adamas.bench.workloads import WORKLOADS
from adamas.ranks.world import world

_SUMS = 20


def meet() -> None:
    """Asleep, so that a rank with nothing to do takes nothing from the other."""
    from mpi4py import MPI

    request = MPI.COMM_WORLD.Ibarrier()
    while not request.Test():
        sleep(0.005)
    MPI.COMM_WORLD.Barrier()


def seconds_of(work: Callable[[], object], count: int, *, on_both: bool) -> float:
    meet()
    began = perf_counter()
    if on_both or ad.rank() == 0:
        work()
    own = perf_counter() - began
    meet()
    return max(world().gather("timing", own)) / count


def buckets_of(train: Callable[[], object], steps: int) -> tuple[int, int]:
    """How many a step sends, and their bytes."""
    ranks, sizes = world(), []
    start = ranks.start_sum
    ranks.start_sum = lambda array, overlaps=False: sizes.append(array.nbytes) or start(array, overlaps)
    train()
    del ranks.start_sum
    return len(sizes) // steps, sum(sizes) // steps


def main(folder: str, rounds: str, name: str) -> None:
    workload, rows = WORKLOADS[name], Rows.load(Path(folder, name))
    batch, steps = workload.batch_size, len(rows.labels) // workload.batch_size
    losses = {}

    def training(key: str, share: int, distributed: bool) -> Callable[[], None]:
        trainer, count = AdamasTrainer(workload, 0), len(rows.labels) // share
        options = {"loss": trainer.loss, "optimizer": trainer.optimizer, "metrics": ["accuracy"]}

        def train() -> None:
            data = rows.inputs[:count], rows.labels[:count], batch // share
            history = trainer.model.fit(*data, verbose=False, distributed=distributed, **options)
            losses.setdefault(key, history["loss"][-1])

        return train

    def summing(size: int) -> Callable[[], object]:
        array = np.zeros(size // 4, np.float32)
        return lambda: [world().start_sum(array)() for _ in range(_SUMS)]

    one, half, two = training("one", 1, False), training("half", 2, False), training("two", 1, True)
    buckets, size = buckets_of(two, steps)
    turns = {
        "one": (one, steps, False),
        "two": (two, steps, True),
        "half": (half, steps, False),
        "halves": (half, steps, True),
        "tiny sum": (summing(4), _SUMS, True),
        "large sum": (summing(size), _SUMS, True),
    }
    found = [
        {key: seconds_of(work, count, on_both=both) for key, (work, count, both) in turns.items()}
        for _ in range(int(rounds) + 1)
    ]
    if ad.rank() == 0:
        print(json.dumps({"rounds": found[1:], "buckets": buckets, "bytes": size, "losses": losses}))


if __name__ == "__main__":
    main(*sys.argv[1:])
