"""`python -m benchmarks.gpu_check.profile_kernels DEVICE STEPS` prints the profile of mnist_cnn as JSON."""

import json
import sys

from adamas.bench.contenders.with_adamas import AdamasTrainer
from adamas.bench.workloads import WORKLOADS
from adamas.data import datasets


def profile_table(device: str, steps: int) -> str:
    trainer = AdamasTrainer(WORKLOADS["mnist_cnn"], seed=0, device=device)
    (images, labels), _ = datasets.load("mnist-sample")
    profile = trainer.model.profile(
        images,
        labels,
        loss="cross_entropy",
        optimizer=trainer.optimizer,
        metrics=["accuracy"],
        batch_size=trainer.batch_size,
        steps=steps,
    )
    return str(profile)


if __name__ == "__main__":
    print("\n" + json.dumps(profile_table(sys.argv[1], int(sys.argv[2]))))
