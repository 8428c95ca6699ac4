"""Keras itself, with Adamas as its back end: `from adamas import keras`."""

import sys

import keras_adamas  # noqa: F401 - It imports Keras.

# Without these aliases, `from adamas.keras.layers import Dense` would load a second copy of that module.
sys.modules.update(
    {f"adamas.{name}": module for name, module in sys.modules.copy().items() if name.split(".")[0] == "keras"}
)
