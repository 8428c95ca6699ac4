"""Compiling `model(x)` when a loop keeps calling it, if nobody could tell the difference.

Otherwise each call runs every layer's Python, which takes far longer than a small network does.
"""

from collections import Counter
from functools import partial
from typing import Any

import numpy as np
from keras.src import tree
from keras.src.backend.common import get_autocast_scope, get_keras_mask, global_state, in_stateless_scope
from keras.src.layers.layer import Layer

from adamas.errors import AdamasError
from adamas.tracing.trees import leaves_of, map_leaves
from keras_adamas.src import evaluation, marks
from keras_adamas.src.tensor import Tensor, adopt
from keras_adamas.src.training.batches import Batch
from keras_adamas.src.training.settings import users_code
from keras_adamas.src.training.step_function import StepFunction
from keras_adamas.src.variable import ACTIVE_STEP

_CALLS_BEFORE_COMPILING = 3
_MAX_COUNTED_SHAPES = 256


class _NotPlainError(Exception):
    """The call does more than return numbers and update variables."""


class CompiledCalls:
    """The compiled calls of one model."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._counts: Counter[object] = Counter()
        self._functions: dict[bool | None, StepFunction] = {}
        self._is_plain = True

    def try_call(self, x: Any, training: bool | None) -> Any:
        """Return the model's output tensors, or None if the call is to be made in the ordinary way."""
        if not self._is_plain or not _is_outermost() or not all(map(_is_just_numbers, leaves_of(x))):
            return None
        try:
            batch = Batch(x)
            key = batch.signature, training
            if self._counts[key] < _CALLS_BEFORE_COMPILING:
                if len(self._counts) < _MAX_COUNTED_SHAPES or key in self._counts:
                    self._counts[key] += 1
                return None
            if training not in self._functions:
                call = partial(self._traced_call, training=training)
                self._functions[training] = StepFunction(self._model, call, predicts=True)
            step = self._functions[training].step_for(batch)
        except (_NotPlainError, AdamasError):  # An ordinary call raises the error again, if it is one.
            self._is_plain = False
            return None
        return step and map_leaves(_as_tensor, step.nested(step.run_one(batch.arrays)))

    def _traced_call(self, x: Any, training: bool | None) -> Any:
        model = self._model
        layers = model._flatten_layers()
        if users_code(layers) or not all(layer.supports_jit for layer in layers):
            raise _NotPlainError  # A user's Python may print, count, or draw random numbers at each call.
        outputs = Layer.__call__(model, x, **({} if training is None else {"training": training}))
        has_masks = any(get_keras_mask(each) is not None for each in tree.flatten(outputs))
        if has_masks or any(layer._losses for layer in layers):
            raise _NotPlainError
        return outputs


def _is_outermost() -> bool:
    """Return whether no layer, step, trace or gradient is under way, which would need the call's graph."""
    return not (
        marks.OPEN_RECORDS
        or evaluation.is_tracing()
        or ACTIVE_STEP.get()
        or in_stateless_scope()
        or get_autocast_scope()
        or global_state.get_global_attribute("current_call_ctx")
    )


def _is_just_numbers(leaf: object) -> bool:
    if type(leaf) is np.ndarray:
        return leaf.dtype.kind in "biuf"
    return type(leaf) is Tensor and get_keras_mask(leaf) is None and leaf.is_known


def _as_tensor(array: Any) -> Tensor | None:
    return None if array is None else adopt(array)
