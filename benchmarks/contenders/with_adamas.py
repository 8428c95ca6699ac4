"""Adamas, through its public interface and with no tuning."""

import adamas as ad
from benchmarks.workloads import (
    EPSILON,
    FILTER_SIZE,
    LEARNING_RATE,
    PIXEL_SCALE,
    POOL_SIZE,
    Array,
    Conv,
    Dense,
    Dropout,
    Flatten,
    Layer,
    MaxPool,
    Workload,
)


class AdamasTrainer:
    settings = "strict float32; its time takes in sending the rows to the device, and computing accuracy"

    def __init__(self, workload: Workload, seed: int, device: str = "cpu") -> None:
        layers = [ad.Input(workload.image_shape), ad.Rescaling(PIXEL_SCALE), *map(translate, workload.layers)]
        self.model = ad.Sequential(layers, seed=seed, device=device)
        self.model.set_weights(workload.initial_weights())
        self.optimizer = ad.Adam(LEARNING_RATE, epsilon=EPSILON)
        self.batch_size = workload.batch_size

    def fit(self, images: Array, labels: Array) -> float:
        history = self.model.fit(
            images,
            labels,
            loss="cross_entropy",
            optimizer=self.optimizer,
            epochs=1,
            batch_size=self.batch_size,
            shuffle=True,
            metrics=["accuracy"],
            verbose=False,
        )
        return float(history["loss"][-1])

    def evaluate(self, images: Array, labels: Array) -> float:
        return float(self.model.evaluate(images, labels, batch_size=self.batch_size)["loss"])


def translate(layer: Layer) -> object:
    match layer:
        case Conv(filters, padding):
            return ad.Conv2D(filters, FILTER_SIZE, padding=padding, activation="relu")
        case MaxPool():
            return ad.MaxPooling2D(POOL_SIZE)
        case Dropout(rate):
            return ad.Dropout(rate)
        case Flatten():
            return ad.Flatten()
        case Dense(units, activation):
            return ad.Dense(units, activation=activation)
