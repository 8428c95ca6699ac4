"""Keras through `fit`, on the back end that the environment chooses.

On Adamas it has no tuning. On JAX and PyTorch, many steps to an execution spare it most calls of callbacks.
"""

from typing import Any, ClassVar

import keras

from adamas.bench.contenders import BenchTrainer
from adamas.bench.contenders.keras_style import outputs_of, set_initial_weights
from adamas.bench.workloads import EPSILON, LEARNING_RATE, Array, Workload


def network(workload: Workload, input_type: str) -> keras.Model:
    inputs = keras.Input(workload.input_shape, dtype=input_type)
    is_one_hot = len(workload.input_shape) == 2
    x = keras.ops.cast(inputs, "float32") if is_one_hot else inputs
    model = keras.Model(inputs, outputs_of(workload, x, keras.layers))
    set_initial_weights(workload, model)
    return model


class KerasTrainer(BenchTrainer):
    tuning: ClassVar[dict[str, Any]] = {}
    """The arguments of `compile` that are faster than its defaults."""

    def __init__(self, workload: Workload, seed: int) -> None:
        keras.utils.set_random_seed(seed)
        self.model = network(workload, workload.input_type)
        self.model.compile(
            optimizer=keras.optimizers.Adam(LEARNING_RATE, epsilon=EPSILON),
            loss="binary_crossentropy" if workload.is_binary else "sparse_categorical_crossentropy",
            metrics=["accuracy"],
            **self.tuning,
        )
        self.batch_size = workload.batch_size

    def fit(self, inputs: Array, labels: Array) -> float:
        history = self.model.fit(inputs, labels, batch_size=self.batch_size, verbose=0)
        return float(history.history["loss"][-1])

    def evaluate(self, inputs: Array, labels: Array) -> float:
        results = self.model.evaluate(inputs, labels, batch_size=self.batch_size, verbose=0, return_dict=True)
        return float(results["loss"])


class TunedKerasTrainer(KerasTrainer):
    tuning: ClassVar[dict[str, Any]] = {"steps_per_execution": 32}
