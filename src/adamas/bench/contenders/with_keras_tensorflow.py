"""Keras on TensorFlow, through `fit`.

Faster than the defaults: one op at a time on all cores (two in a recurrent or residual network), many steps
to an execution, and a `tf.data` pipeline that does not autotune. Tried and no faster: `jit_compile`,
unrolling an LSTM, turning oneDNN off, and images converted to floats beforehand.
"""

from typing import Any, ClassVar

import keras
import tensorflow as tf
from tensorflow.python.eager import context

from adamas.bench.contenders.with_keras import TunedKerasTrainer
from adamas.bench.layers import LSTM, Residual
from adamas.bench.workloads import Array, Workload


def set_inter_op_threads(count: int) -> None:
    """Set the inter-op threads. TensorFlow fixes them as it starts, and has no public way to restart."""
    if tf.config.threading.get_inter_op_parallelism_threads() not in (0, count):
        keras.backend.clear_session()
        context._reset_context()
    tf.config.threading.set_inter_op_parallelism_threads(count)


class TensorFlowTrainer(TunedKerasTrainer):
    tuning: ClassVar[dict[str, Any]] = {**TunedKerasTrainer.tuning, "jit_compile": False}

    def __init__(self, workload: Workload, seed: int) -> None:
        set_inter_op_threads(2 if any(isinstance(layer, LSTM | Residual) for layer in workload.layers) else 1)
        super().__init__(workload, seed)

    def fit(self, inputs: Array, labels: Array) -> float:
        history = self.model.fit(shuffled_batches(inputs, labels, self.batch_size), shuffle=False, verbose=0)
        return float(history.history["loss"][-1])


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
