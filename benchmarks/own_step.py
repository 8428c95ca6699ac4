"""Time a training step that is written under `jit` against `fit`, on the same network, loss and rows.

The two take turns in one process. `fit` runs many steps in each native call. The written step is called once
for each batch from a Python loop, with slices of the same NumPy arrays. Neither shuffles.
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


def epochs(name: str, steps: int) -> tuple[Callable[[], object], Callable[[], object]]:
    """Return functions that train equal models for that many steps, by `fit` and by a step under `jit`."""
    workload = WORKLOADS[name]
    batch = workload.batch_size
    (inputs, labels), _, _ = substitute_for(workload.dataset)
    rows = np.arange(steps * batch) % len(inputs)
    x = inputs[rows].astype(np.float32)
    y = np.eye(int(labels.max()) + 1, dtype=np.float32)[labels[rows].astype(int)]
    fitted, stepped = network(workload), network(workload)
    trainer = ad.Trainer(stepped, ad.Adam())

    @ad.jit
    def step(inputs, targets):
        loss = cross_entropy(targets, stepped(inputs, training=True)).mean()
        trainer.minimize(loss)
        return loss

    def by_fit() -> float:
        return fitted.fit(x, y, batch, loss=cross_entropy, shuffle=False, verbose=False)["loss"][0]

    def by_jit() -> float:
        return float(np.mean([step(x[i : i + batch], y[i : i + batch]) for i in range(0, len(x), batch)]))

    return by_fit, by_jit


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def main() -> None:
    rounds = new_parser("own_step", __doc__).parse_args().rounds
    print(f"{describe_cpu()}\nMilliseconds a step, median (range) of {rounds} rounds:")
    for name, steps in STEPS.items():
        by_fit, by_jit = epochs(name, steps)
        _, *times = [(seconds(by_fit), seconds(by_jit)) for _ in range(1 + rounds)]  # The first compiles.
        fit, jit = (Spread.of(1e3 * each / steps for each in column) for column in zip(*times, strict=True))
        print(
            f"{name:<10} fit {fit:.3f}   jit {jit:.3f}   jit / fit {Spread.of(b / a for a, b in times):.2f}"
        )


if __name__ == "__main__":
    main()
