"""What each of two ranks runs: `child ROWS ROUNDS WORKLOAD`. Rank 0 prints the measurements as JSON."""

import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter, sleep

import numpy as np

import adamas as ad
from adamas.bench.contenders.with_adamas import AdamasTrainer
from adamas.bench.rows import Rows
from adamas.bench.timing import warm_up_steps
from adamas.bench.workloads import WORKLOADS
from adamas.distributed.world import world
from benchmarks.scaling.traffic import traffic

Work = Callable[[], object]
_SUMS = 20


def meet() -> None:
    """Asleep, so that a rank with nothing to do takes nothing from the other."""
    from mpi4py import MPI

    request = MPI.COMM_WORLD.Ibarrier()
    while not request.Test():
        sleep(0.005)
    MPI.COMM_WORLD.Barrier()


def seconds_of(prepare: Callable[[], Work], count: int, *, on_both: bool) -> float:
    work = prepare() if on_both or ad.rank() == 0 else lambda: None
    meet()
    began = perf_counter()
    work()
    own = perf_counter() - began
    meet()
    return max(world().gather("timing", own)) / count


def main(folder: str, rounds: str, name: str) -> None:
    workload, rows = WORKLOADS[name], Rows.load(Path(folder, name))
    batch, losses = workload.batch_size, {}
    steps = len(rows.labels) // (2 * batch)

    def training(key: str, batch: int, distributed: bool) -> Work:
        """With a new model for every turn, since speed depends on the zeros that its weights leave."""
        trainer = AdamasTrainer(workload, 0)
        options = {"loss": trainer.loss, "optimizer": trainer.optimizer, "metrics": ["accuracy"]}

        def train(steps: int) -> None:
            data = rows.inputs[: steps * batch], rows.labels[: steps * batch], batch
            history = trainer.model.fit(*data, verbose=False, distributed=distributed, **options)
            losses[key] = history["loss"][-1]

        train(warm_up_steps(steps))
        return partial(train, steps)

    def summing(size: int) -> Work:
        array = np.zeros(size // 4, np.float32)
        return lambda: [world().start_sum(array)() for _ in range(_SUMS)]

    size = traffic(workload, batch, 2).bytes
    turns = {
        "one": (partial(training, "one", batch, False), steps, False),
        "two": (partial(training, "two", batch, True), steps, True),
        "halves": (partial(training, "half", batch // 2, False), steps, True),
        "half": (partial(training, "half", batch // 2, False), steps, False),
        "doubled": (partial(training, "doubled", 2 * batch, True), steps, True),
        "tiny sum": (partial(summing, 4), _SUMS, True),
        "large sum": (partial(summing, size), _SUMS, True),
    }
    found = [
        {key: seconds_of(work, count, on_both=both) for key, (work, count, both) in turns.items()}
        for _ in range(int(rounds) + 1)
    ]
    if ad.rank() == 0:
        print(json.dumps({"rounds": found[1:], "losses": losses}))


if __name__ == "__main__":
    main(*sys.argv[1:])
