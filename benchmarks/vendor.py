"""Time a training step on CUDA without and with ADAMAS_VENDOR=1, on random rows and from an empty cache.

The two alternate, and each figure is the median of its epochs. The first epoch, which also compiles and
chooses kernels, is reported separately. The networks are those of the race on GPUs, and two wider ones.
"""

import argparse
import os
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np

from adamas.bench.contenders.with_adamas import AdamasTrainer
from adamas.bench.layers import Conv, Dense, Flatten, MaxPool
from adamas.bench.workloads import GPU_WORKLOADS, WORKLOADS, Workload
from benchmarks.race.measure import GPU_TIMED_STEPS

NETWORKS = {name: WORKLOADS[name] for name in GPU_WORKLOADS} | {
    "wide_cnn": Workload(
        dataset="cifar10",
        input_shape=(32, 32, 3),
        batch_size=128,
        default_steps=100,
        layers=(
            *(Conv(128, "same"), Conv(128, "same"), MaxPool()),
            *(Conv(256, "same"), Conv(256, "same"), MaxPool()),
            *(Flatten(), Dense(10, "softmax")),
        ),
    ),
    "wide_mlp": Workload(
        dataset="mnist",
        input_shape=(28, 28, 1),
        batch_size=1024,
        default_steps=500,
        layers=(Flatten(), Dense(4096), Dense(4096), Dense(10, "softmax")),
    ),
}
EPOCHS = 3


def compare(name: str, device: str, *, show_profiles: bool) -> str:
    workload, random = NETWORKS[name], np.random.default_rng(0)
    steps = GPU_TIMED_STEPS if name in WORKLOADS else workload.default_steps
    rows = steps * workload.batch_size
    images = random.integers(0, 256, (rows, *workload.input_shape), np.uint8)
    labels = random.integers(0, 10, rows)

    def seconds(trainer: AdamasTrainer) -> float:
        began = perf_counter()
        trainer.fit(images, labels)
        return perf_counter() - began

    trainers = []
    for switch in "01":
        os.environ["ADAMAS_VENDOR"] = switch
        trainers.append(AdamasTrainer(workload, 0, device))
    first, *later = ([seconds(trainer) for trainer in trainers] for _ in range(1 + EPOCHS))
    without, with_vendor = (1000 * median(times) / steps for times in zip(*later, strict=True))

    options = {
        "loss": "cross_entropy",
        "metrics": ["accuracy"],
        "batch_size": workload.batch_size,
        "steps": 5,
    }
    profiles = [
        trainer.model.profile(images, labels, optimizer=trainer.optimizer, **options) for trainer in trainers
    ]
    if show_profiles:
        print(*profiles, sep="\n\n")
    products = [kernel.name for kernel in profiles[1].kernels if kernel.gflops]
    taken = sum(product.startswith(("cuDNN", "cuBLASLt")) for product in products)
    return (
        f"{name}: {without:.3f} ms a step without, {with_vendor:.3f} with; the libraries took {taken} of "
        f"{len(products)} products; first epoch {first[0]:.1f} s without, then {first[1]:.1f} s with"
    )


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.vendor", description=__doc__)
    parser.add_argument("--networks", nargs="+", choices=list(NETWORKS), default=list(NETWORKS))
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--profiles", action="store_true", help="also print each kernel's time")
    options = parser.parse_args()
    with TemporaryDirectory() as cache:
        os.environ["ADAMAS_CACHE"] = cache
        for name in options.networks:
            print(compare(name, options.device, show_profiles=options.profiles), flush=True)


if __name__ == "__main__":
    main()
