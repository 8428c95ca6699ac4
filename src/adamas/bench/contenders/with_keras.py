"""Keras on TensorFlow, through `fit`.

Faster than the defaults: one op at a time on all cores (two in a recurrent or residual network), many steps
to an execution, and a `tf.data` pipeline that does not autotune. Tried and no faster: `jit_compile`,
unrolling an LSTM, turning oneDNN off, and images converted to floats beforehand.
"""

import keras
import tensorflow as tf
from tensorflow.python.eager import context

from adamas.bench.contenders import BenchTrainer
from adamas.bench.contenders.keras_style import outputs_of, set_initial_weights
from adamas.bench.layers import LSTM, Residual
from adamas.bench.workloads import EPSILON, LEARNING_RATE, Array, Workload

STEPS_PER_EXECUTION = 32


def network(workload: Workload, input_type: str) -> keras.Model:
    inputs = keras.Input(workload.input_shape, dtype=input_type)
    is_one_hot = len(workload.input_shape) == 2
    x = keras.ops.cast(inputs, "float32") if is_one_hot else inputs
    model = keras.Model(inputs, outputs_of(workload, x, keras.layers))
    set_initial_weights(workload, model)
    return model


def set_inter_op_threads(count: int) -> None:
    """Set the inter-op threads. TensorFlow fixes them as it starts, and has no public way to restart."""
    if tf.config.threading.get_inter_op_parallelism_threads() not in (0, count):
        keras.backend.clear_session()
        context._reset_context()
    tf.config.threading.set_inter_op_parallelism_threads(count)


class KerasTrainer(BenchTrainer):
    def __init__(self, workload: Workload, seed: int) -> None:
        set_inter_op_threads(2 if any(isinstance(layer, LSTM | Residual) for layer in workload.layers) else 1)
        keras.utils.set_random_seed(seed)
        self.model = network(workload, workload.input_type)
        self.model.compile(
            optimizer=keras.optimizers.Adam(LEARNING_RATE, epsilon=EPSILON),
            loss="binary_crossentropy" if workload.is_binary else "sparse_categorical_crossentropy",
            metrics=["accuracy"],
            steps_per_execution=STEPS_PER_EXECUTION,
            jit_compile=False,
        )
        self.batch_size = workload.batch_size

    def fit(self, inputs: Array, labels: Array) -> float:
        history = self.model.fit(shuffled_batches(inputs, labels, self.batch_size), shuffle=False, verbose=0)
        return float(history.history["loss"][-1])

    def evaluate(self, inputs: Array, labels: Array) -> float:
        results = self.model.evaluate(inputs, labels, batch_size=self.batch_size, verbose=0, return_dict=True)
        return float(results["loss"])


def shuffled_batches(inputs: Array, labels: Array, batch_size: int) -> tf.data.Dataset:
    """Return the batches that `fit` would make of arrays, without the autotuner.

    With it, the end of an epoch can idle for up to as long again as the epoch took.
    """
    x, y = tf.constant(inputs), tf.constant(labels)
    order = tf.reshape(tf.random.shuffle(tf.range(len(labels))), (-1, batch_size))
    batches = tf.data.Dataset.from_tensor_slices(order).map(
        lambda rows: (tf.gather(x, rows), tf.gather(y, rows))
    )
    options = tf.data.Options()
    options.autotune.enabled = False
    return batches.with_options(options)
