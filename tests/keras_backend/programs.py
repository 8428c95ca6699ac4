"""Seeded Keras programs that are independent of the back end. Each returns the numbers that it measures.

`python -m tests.keras_backend.programs FILE` runs them all on the back end that KERAS_BACKEND names.
"""

import json
import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
from keras import layers, ops

PROGRAMS = {}
ROWS = 16


def program(function):
    PROGRAMS[function.__name__] = lambda: [float(x) for x in function(np.random.default_rng(0))]
    return function


def seeded(model, rng):
    """Draw the kernels with NumPy, since each back end has random numbers of its own."""
    for weight in model.weights:
        if len(weight.shape) > 1:
            weight.assign(rng.normal(0, np.prod(weight.shape[:-1]) ** -0.5, weight.shape).astype("float32"))
    return model


def losses(model, x, y, key="loss", **options):
    return model.fit(x, y, batch_size=8, epochs=3, shuffle=False, verbose=0, **options).history[key]


def normal(rng, *shape):
    return rng.normal(size=(ROWS, *shape)).astype("float32")


def padded_tokens(rng):
    return (rng.integers(1, 12, (ROWS, 6)) * (np.arange(6) < rng.integers(1, 7, (ROWS, 1)))).astype("int32")


@program
def cnn_with_batch_normalization(rng):
    model = keras.Sequential([keras.Input((8, 8, 2))])
    model.add(layers.Conv2D(4, 3, padding="same", use_bias=False))
    model.add(layers.BatchNormalization(momentum=0.5))
    model.add(layers.ReLU())
    model.add(layers.MaxPooling2D())
    model.add(layers.Flatten())
    model.add(layers.Dense(3, "softmax"))
    x, y = normal(rng, 8, 8, 2), keras.utils.to_categorical(rng.integers(0, 3, ROWS), 3)
    seeded(model, rng).compile(keras.optimizers.Adam(0.01), keras.losses.categorical_crossentropy)
    return [*losses(model, x, y), model.evaluate(x, y, batch_size=8, verbose=0)]


@program
def masked_lstm(rng):
    tokens = keras.Input((None,), dtype="int32")
    steps = layers.LSTM(8, return_sequences=True)(layers.Embedding(12, 4, mask_zero=True)(tokens))
    model = seeded(keras.Model(tokens, layers.Dense(12, "softmax")(steps)), rng)
    model.compile(keras.optimizers.RMSprop(0.01), "sparse_categorical_crossentropy")
    x = padded_tokens(rng)
    return losses(model, x, x)


@program
def transformer(rng):
    tokens = keras.Input((6,), dtype="int32")
    x = layers.Embedding(12, 8)(tokens)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True))
    model = seeded(keras.Model(tokens, layers.Dense(12)(layers.Dense(8, "gelu")(x))), rng)
    optimizer = keras.optimizers.SGD(0.1, momentum=0.9, global_clipnorm=1.0)
    model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    x = padded_tokens(rng)
    return losses(model, x, np.roll(x, -1, axis=1))


class SparseAutoencoder(keras.Model):
    def __init__(self):
        super().__init__()
        self.encoder = layers.Dense(3, "tanh", kernel_regularizer=keras.regularizers.L2(0.01))
        self.decoder = layers.Dense(5)

    def call(self, x):
        code = self.encoder(x)
        self.add_loss(0.3 * ops.mean(ops.abs(code)))
        return self.decoder(code)


@program
def subclassed_model_with_an_added_loss(rng):
    model, x = SparseAutoencoder(), normal(rng, 5)
    model(x)
    seeded(model, rng).compile(keras.optimizers.AdamW(0.02), "mse")
    return losses(model, x, x, sample_weight=rng.uniform(0.5, 2, ROWS))


class SignDescent(keras.Sequential):
    """Trains on the signs of its gradients. A step is written for one back end, so it has two."""

    def train_step(self, *arguments):
        return (self._jax_step if keras.backend.backend() == "jax" else self._adamas_step)(*arguments)

    def _adamas_step(self, data):
        from keras_adamas import GradientTape

        x, y = data
        with GradientTape() as tape:
            loss = ops.mean(ops.square(self(x, training=True) - y))
        gradients = tape.gradient(loss, self.trainable_variables)
        self.optimizer.apply(list(map(ops.sign, gradients)), self.trainable_variables)
        return {"error": loss}

    def _jax_step(self, state, data):
        import jax

        (trained, fixed, moments, metrics), (x, y) = state, data
        loss, gradients = jax.value_and_grad(
            lambda weights: ops.mean(ops.square(self.stateless_call(weights, fixed, x)[0] - y))
        )(trained)
        trained, moments = self.optimizer.stateless_apply(moments, list(map(ops.sign, gradients)), trained)
        return {"error": loss}, (trained, fixed, moments, metrics)


@program
def own_train_step(rng):
    model = seeded(SignDescent([keras.Input((4,)), layers.Dense(5, "tanh"), layers.Dense(1)]), rng)
    model.compile(keras.optimizers.SGD(0.01, momentum=0.5))
    return losses(model, normal(rng, 4), normal(rng, 1), "error")


@program
def training_goes_on_from_a_keras_file(rng):
    model = seeded(keras.Sequential([keras.Input((4,)), layers.Dense(5, "relu"), layers.Dense(1)]), rng)
    model.compile(keras.optimizers.Adam(0.02), "huber")
    x, y = normal(rng, 4), normal(rng, 1)
    before = losses(model, x, y)
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "model.keras"))
        return [*before, *losses(keras.saving.load_model(Path(folder, "model.keras")), x, y)]


@program
def fine_tuning_an_application(rng):
    whole = keras.applications.MobileNet((32, 32, 3), alpha=0.25, include_top=False, weights=None)
    base = keras.Model(whole.input, whole.get_layer("conv_pw_2_relu").output)
    for layer in base.layers[:-3]:
        layer.trainable = False
    model = seeded(keras.Sequential([base, layers.GlobalAveragePooling2D(), layers.Dense(1, "sigmoid")]), rng)
    model.compile(keras.optimizers.SGD(0.1), "binary_crossentropy")
    return losses(model, normal(rng, 32, 32, 3), rng.integers(0, 2, (ROWS, 1)))


if __name__ == "__main__":
    results = {name: run() for name, run in PROGRAMS.items()}
    Path(sys.argv[1]).write_text(json.dumps({"backend": keras.backend.backend(), **results}), "utf-8")
