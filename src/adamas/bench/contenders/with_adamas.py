"""Adamas, through its public interface and with no tuning."""

import adamas as ad
from adamas.bench.contenders import BenchTrainer
from adamas.bench.contenders.keras_style import outputs_of, set_initial_weights
from adamas.bench.workloads import EPSILON, LEARNING_RATE, Array, Workload


def network(workload: Workload, seed: int = 0, device: str = "cpu") -> ad.Model:
    inputs = ad.Input(workload.input_shape)
    model = ad.Model(inputs, outputs_of(workload, inputs, ad), seed=seed, device=device)
    set_initial_weights(workload, model)
    return model


class AdamasTrainer(BenchTrainer):
    settings = "strict float32; its time takes in sending the rows to the device, and computing accuracy"

    def __init__(self, workload: Workload, seed: int, device: str = "cpu") -> None:
        self.model = network(workload, seed, device)
        self.optimizer = ad.Adam(LEARNING_RATE, epsilon=EPSILON)
        self.loss = "binary_cross_entropy" if workload.is_binary else "cross_entropy"
        self.batch_size = workload.batch_size

    def fit(self, inputs: Array, labels: Array) -> float:
        history = self.model.fit(
            inputs,
            labels,
            loss=self.loss,
            optimizer=self.optimizer,
            epochs=1,
            batch_size=self.batch_size,
            shuffle=True,
            metrics=["accuracy"],
            verbose=False,
        )
        return float(history["loss"][-1])

    def evaluate(self, inputs: Array, labels: Array) -> float:
        return float(self.model.evaluate(inputs, labels, loss=self.loss, batch_size=self.batch_size)["loss"])
