"""The error for a `train_step` that was written for another back end."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from adamas.errors import AdamasError

_EXAMPLE = """

    from keras_adamas import GradientTape

    def train_step(self, data):
        x, y = data
        with GradientTape() as tape:
            y_pred = self(x, training=True)
            loss = self.compute_loss(y=y, y_pred=y_pred)
        gradients = tape.gradient(loss, self.trainable_weights)
        self.optimizer.apply(gradients, self.trainable_weights)
        ...
"""
_ADVICE = {
    "JAX": "Drop its `state`. A step takes only `data`, updates variables in place, and returns its logs",
    "PyTorch": "Drop zero_grad() and no_grad(), and take gradients with a tape in place of loss.backward()",
    "TensorFlow": "Use keras_adamas.GradientTape in place of tf.GradientTape, and keras.ops for tf's ops",
}


class ForeignStepError(AdamasError):
    def __init__(self, step: Any, back_end: str) -> None:
        super().__init__(f"{step.__qualname__} is written for {back_end}. {_ADVICE[back_end]}:{_EXAMPLE}")


@contextmanager
def explaining_foreign(step: Any) -> Iterator[None]:
    """If calling `step` in this block fails, and it uses another back end, say how to change it."""
    try:
        yield
    except Exception as error:
        back_end = _back_end_of(step)
        if back_end is None or type(error) is AdamasError:
            raise
        raise ForeignStepError(step, back_end) from error


def _back_end_of(step: Any) -> str | None:
    function = inspect.unwrap(getattr(step, "__func__", step))
    if not inspect.isfunction(function):
        return None
    required = [p for p in inspect.signature(step).parameters.values() if p.default is p.empty]
    if len(required) == 2 and all(p.kind is p.POSITIONAL_OR_KEYWORD for p in required):
        return "JAX"
    names = function.__code__.co_names
    if not {"backward", "zero_grad"}.isdisjoint(names):
        return "PyTorch"
    modules = {getattr(function.__globals__.get(name), "__name__", None) for name in names}
    is_unimported = "tf" in names and "tf" not in function.__globals__
    return "TensorFlow" if "tensorflow" in modules or is_unimported else None
