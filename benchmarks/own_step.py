"""Time a user's training step against `fit`'s own, on the same network, loss and rows.

Three loops take turns in one process. `fit` and `fit(step=)` run many steps in each native call. Under `jit`,
the step is called once for each batch from a Python loop, with slices of the same NumPy arrays. None
shuffles.
"""

import time
from collections.abc import Callable

import numpy as np

import adamas as ad
from adamas.bench.contenders.with_adamas import network
from adamas.bench.data import substitute_for
from adamas.bench.machine import describe_cpu
from adamas.bench.results import Spread
from adamas.bench.workloads import WORKLOADS
from benchmarks.harness import new_parser

STEPS = {"higgs_mlp": 2000, "mnist_mlp": 100, "mnist_cnn": 15}


def cross_entropy(one_hot, probabilities):
    return -(one_hot * ad.ops.log(probabilities + 1e-7)).sum(-1)


def make_step(model: ad.Model) -> Callable[..., dict]:
    trainer = ad.Trainer(model, ad.Adam())

    def step(inputs, targets):
        loss = cross_entropy(targets, model(inputs, training=True)).mean()
        trainer.minimize(loss)
        return {"loss": loss}

    return step


def epochs(name: str, steps: int) -> dict[str, Callable[[], float]]:
    """Return, for each loop, a function that trains an equal model for that many steps."""
    workload = WORKLOADS[name]
    batch = workload.batch_size
    (inputs, labels), _, _ = substitute_for(workload.dataset)
    rows = np.arange(steps * batch) % len(inputs)
    x = inputs[rows].astype(np.float32)
    y = np.eye(int(labels.max()) + 1, dtype=np.float32)[labels[rows].astype(int)]
    plain, fitted, looped = (network(workload) for _ in range(3))
    options = {"batch_size": batch, "shuffle": False, "verbose": False}
    step, compiled = make_step(fitted), ad.jit(make_step(looped))

    def by_jit() -> float:
        return float(
            np.mean([compiled(x[i : i + batch], y[i : i + batch])["loss"] for i in range(0, len(x), batch)])
        )

    return {
        "fit": lambda: plain.fit(x, y, loss=cross_entropy, **options)["loss"][0],
        "fit(step=)": lambda: fitted.fit(x, y, step=step, **options)["loss"][0],
        "jit": by_jit,
    }


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def main() -> None:
    rounds = new_parser("own_step", __doc__).parse_args().rounds
    print(f"{describe_cpu()}\nMilliseconds a step, median (range) of {rounds} rounds:")
    for name, steps in STEPS.items():
        loops = epochs(name, steps)
        _, *times = [list(map(seconds, loops.values())) for _ in range(1 + rounds)]  # The first compiles.
        for number, loop in enumerate(loops):
            line = f"{name:<10} {loop:<11} {Spread.of(1e3 * each[number] / steps for each in times):.3f}"
            print(
                f"{line}   over fit's {Spread.of(each[number] / each[0] for each in times):.2f}"
                if number
                else line
            )


if __name__ == "__main__":
    main()
