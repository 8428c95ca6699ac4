"""Check that the character models learn as Keras's do: `python -m benchmarks.curves BOOK`.

Both libraries start from the same weights, and train on the same batches. The table gives the mean training
loss of each stretch of steps. It fails if the last stretch's differ by more than 3%.
"""

import argparse
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

import adamas as ad
from examples.text import passages

BATCH = 128
TOLERANCE = 0.03


def char_lstm(lib: ModuleType, characters: int) -> tuple[Any, list[Any]]:
    x = lib.Input((40, characters))
    return x, [lib.Dense(characters, activation="softmax")(lib.LSTM(128)(x))]


def char_two_heads(lib: ModuleType, characters: int) -> tuple[Any, list[Any]]:
    x = lib.Input((40,))
    h = state = lib.LSTM(128)(lib.Embedding(characters, 300)(x))
    for units in (512, 256):
        h = lib.ReLU()(lib.BatchNormalization()(lib.Dense(units, use_bias=False)(h)))
    return x, [lib.Dense(characters, activation="softmax")(features) for features in (h, state)]


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("book", type=Path)
    parser.add_argument("--steps", type=int, default=300, help="in each stretch")
    parser.add_argument("--stretches", type=int, default=5)
    options = parser.parse_args(arguments)
    import keras

    x, y, characters = passages(options.book, None)
    order = np.resize(
        np.random.default_rng(0).permutation(len(y)), (options.stretches, options.steps * BATCH)
    )
    agree = True
    for network, name, rate, weights in (
        (char_lstm, "RMSprop", 0.01, [1]),
        (char_two_heads, "Adam", 0.001, [1, 0.2]),
    ):
        ours = ad.Model(*network(ad, characters), seed=0)
        theirs = keras.Model(*network(keras.layers, characters))
        theirs.set_weights(ours.get_weights())
        losses = {"loss": ["sparse_categorical_crossentropy"] * len(weights), "loss_weights": weights}
        theirs.compile(getattr(keras.optimizers, name)(rate), **losses)
        settings = {"optimizer": getattr(ad, name)(rate), **losses}
        print(f"{network.__name__}, {name} at {rate}\n steps  Adamas   Keras")
        for number, rows in enumerate(order, 1):
            inputs = np.eye(characters, dtype=np.float32)[x[rows]] if network is char_lstm else x[rows]
            data = (inputs, [y[rows]] * len(weights), BATCH)
            our_loss = ours.fit(*data, shuffle=False, verbose=False, **settings)["loss"][0]
            their_loss = theirs.fit(*data, shuffle=False, verbose=False).history["loss"][0]
            print(f"{number * options.steps:6}  {our_loss:.4f}  {their_loss:.4f}", flush=True)
        agree &= abs(our_loss / their_loss - 1) <= TOLERANCE
    return int(not agree)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
