"""Adamas as a back end of Keras 3. Importing this package imports Keras, and chooses this back end.

Keras finds the back end in `keras_adamas.src`, which is private.
"""

from keras_adamas.loading import load_keras

load_keras()

from keras_adamas.src.tape import GradientTape  # noqa: E402 - It needs Keras.

__all__ = ["GradientTape"]
