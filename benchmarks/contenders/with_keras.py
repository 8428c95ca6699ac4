"""Keras on TensorFlow, through `fit`.

Faster than the defaults: one op at a time on all cores, many steps to an execution, and a `tf.data`
pipeline that does not autotune. Tried and no faster: `jit_compile`, turning oneDNN off, and images
converted to floats beforehand.
"""

import keras
import tensorflow as tf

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

STEPS_PER_EXECUTION = 32


class KerasTrainer:
    def __init__(self, workload: Workload, seed: int) -> None:
        tf.config.threading.set_inter_op_parallelism_threads(1)
        keras.utils.set_random_seed(seed)
        inputs = [keras.Input(workload.image_shape, dtype="uint8"), keras.layers.Rescaling(PIXEL_SCALE)]
        self.model = keras.Sequential([*inputs, *map(translate, workload.layers)])
        self.model.set_weights(workload.initial_weights())
        self.model.compile(
            optimizer=keras.optimizers.Adam(LEARNING_RATE, epsilon=EPSILON),
            loss="sparse_categorical_crossentropy",
            metrics=["accuracy"],
            steps_per_execution=STEPS_PER_EXECUTION,
            jit_compile=False,
        )
        self.batch_size = workload.batch_size

    def fit(self, images: Array, labels: Array) -> float:
        history = self.model.fit(shuffled_batches(images, labels, self.batch_size), shuffle=False, verbose=0)
        return float(history.history["loss"][-1])

    def evaluate(self, images: Array, labels: Array) -> float:
        results = self.model.evaluate(images, labels, batch_size=self.batch_size, verbose=0, return_dict=True)
        return float(results["loss"])


def shuffled_batches(images: Array, labels: Array, batch_size: int) -> tf.data.Dataset:
    """The batches that `fit` would make of arrays, without the autotuner.

    With it, the end of an epoch can idle for up to as long again as the epoch took.
    """
    x, y = tf.constant(images), tf.constant(labels)
    order = tf.reshape(tf.random.shuffle(tf.range(len(labels))), (-1, batch_size))
    batches = tf.data.Dataset.from_tensor_slices(order).map(
        lambda rows: (tf.gather(x, rows), tf.gather(y, rows))
    )
    options = tf.data.Options()
    options.autotune.enabled = False
    return batches.with_options(options)


def translate(layer: Layer) -> keras.Layer:
    match layer:
        case Conv(filters, padding):
            return keras.layers.Conv2D(filters, FILTER_SIZE, padding=padding, activation="relu")
        case MaxPool():
            return keras.layers.MaxPooling2D(POOL_SIZE)
        case Dropout(rate):
            return keras.layers.Dropout(rate)
        case Flatten():
            return keras.layers.Flatten()
        case Dense(units, activation):
            return keras.layers.Dense(units, activation=activation)
