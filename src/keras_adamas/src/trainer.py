"""The base class of Keras's `Model`: its steps, and the loops of `fit`, `evaluate` and `predict`."""

import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from keras.src import tree
from keras.src.backend import config
from keras.src.backend.common import KerasTensor, StatelessScope
from keras.src.callbacks import CallbackList
from keras.src.optimizers import Optimizer
from keras.src.trainers.data_adapters.array_slicing import train_validation_split
from keras.src.trainers.data_adapters.data_adapter_utils import (
    class_weight_to_sample_weights,
    pack_x_y_sample_weight,
    unpack_x_y_sample_weight,
)
from keras.src.trainers.trainer import BaseTrainer
from keras.src.utils.python_utils import pythonify_logs
from keras.src.utils.traceback_utils import filter_traceback

from adamas.tracing.trees import leaves_of
from keras_adamas.src import ops
from keras_adamas.src.conversion import Convertible
from keras_adamas.src.output_spec import compute_output_spec
from keras_adamas.src.tape import GradientTape
from keras_adamas.src.training.batches import Batch
from keras_adamas.src.training.callbacks import may_change_data, need_each_batch
from keras_adamas.src.training.calls import CompiledCalls
from keras_adamas.src.training.feed import Feed
from keras_adamas.src.training.step_function import SharedBySteps, StepFunction, joined

_DEFAULT_BATCH_SIZE = 32
_MODULES_OF_DEFAULTS = __name__, BaseTrainer.__module__, "keras.src.models.model"
_STOP_FLAGS = {"train": "stop_training", "test": "stop_evaluating", "predict": "stop_predicting"}


class Trainer(Convertible, BaseTrainer):
    def __init__(self) -> None:
        super().__init__()
        self.train_function: Any = None
        self.test_function: Any = None
        self.predict_function: Any = None
        self._shared_by_steps = SharedBySteps()
        self._compiled_calls = CompiledCalls(self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        training = kwargs.get("training")
        if len(args) == 1 and len(kwargs) == ("training" in kwargs) and type(training) in (bool, type(None)):
            calls = vars(self).get("_compiled_calls")  # Keras explains a missing `super().__init__()`.
            if calls and (outputs := calls.try_call(args[0], training)) is not None:
                return outputs
        return super().__call__(*args, **kwargs)

    # The steps

    def train_step(self, data: Any) -> Any:
        x, y, sample_weight = unpack_x_y_sample_weight(data)
        with GradientTape() as tape:
            y_pred = self._forward(x, training=True)
            loss = self._compute_loss(x, y, y_pred, sample_weight, training=True)
            scaled_loss = self.optimizer.scale_loss(loss)
        if weights := self.trainable_weights:
            self.optimizer.apply(_with_zeros(tape.gradient(scaled_loss, weights), weights), weights)
        else:
            warnings.warn("No weight of the model is trainable, so it will learn nothing.", stacklevel=2)
        return self._updated_logs(loss, x, y, y_pred, sample_weight)

    def test_step(self, data: Any) -> Any:
        x, y, sample_weight = unpack_x_y_sample_weight(data)
        y_pred = self._forward(x, training=False)
        loss = self._compute_loss(x, y, y_pred, sample_weight, training=False)
        return self._updated_logs(loss, x, y, y_pred, sample_weight)

    def predict_step(self, data: Any) -> Any:
        return self._forward(unpack_x_y_sample_weight(data)[0], training=False)

    def _forward(self, x: Any, *, training: bool) -> Any:
        return self(x, training=training) if self._call_has_training_arg else self(x)

    def _updated_logs(self, loss: Any, x: Any, y: Any, y_pred: Any, sample_weight: Any) -> Any:
        rows = next(leaf for leaf in tree.flatten(x) if leaf is not None).shape[0]
        self._loss_tracker.update_state(loss, sample_weight=rows)
        return self.compute_metrics(x, y, y_pred, sample_weight)

    def make_train_function(self, force: bool = False) -> Any:
        if force or _is_outdated(self.train_function, self.train_step):
            self.train_function = StepFunction(self, self.train_step)
        return self.train_function

    def make_test_function(self, force: bool = False) -> Any:
        if force or _is_outdated(self.test_function, self.test_step):
            self.test_function = StepFunction(self, self.test_step)
        return self.test_function

    def make_predict_function(self, force: bool = False) -> Any:
        if force or _is_outdated(self.predict_function, self.predict_step):
            self.predict_function = StepFunction(self, self.predict_step, predicts=True)
        return self.predict_function

    # The loops

    @filter_traceback
    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: Any = "auto",
        callbacks: Any = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: Any = True,
        class_weight: Any = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: Any = 1,
    ) -> Any:
        self._assert_compile_called("fit")
        if (limit := config.max_epochs()) and epochs > limit:
            warnings.warn(f"fit stops after {limit} epochs, which is Keras's max_epochs.", stacklevel=2)
            epochs = limit
        if validation_split and validation_data is None:
            (x, y, sample_weight), validation_data = train_validation_split(
                (x, y, sample_weight), validation_split
            )
        validation = None
        if validation_data is not None:
            names, arrays = ("x", "y", "sample_weight"), unpack_x_y_sample_weight(validation_data)
            validation = dict(zip(names, arrays, strict=True))
            validation |= {"batch_size": validation_batch_size or batch_size, "steps": validation_steps}
        feed = self._feed(
            x, y, sample_weight, batch_size, steps_per_epoch, shuffle=shuffle, class_weight=class_weight
        )
        self.make_train_function()
        self._build_for(feed, self.train_function)
        callbacks = self._callback_list(callbacks, feed, verbose, epochs=epochs, add_history=True)

        self._eval_epoch_iterator: Feed | None = None
        self.stop_training = False
        logs: dict[str, Any] = {}
        callbacks.on_train_begin()
        try:
            for epoch in range(self._initial_epoch or initial_epoch, epochs):
                self.reset_metrics()
                callbacks.on_epoch_begin(epoch)
                logs = dict(self._logs_of_epoch("train", feed, callbacks))
                if validation is not None and self._should_eval(epoch, validation_freq):
                    logs |= self._validate(validation, callbacks)
                callbacks.on_epoch_end(epoch, logs)
                if self.stop_training:
                    break
        finally:
            self._eval_epoch_iterator = None
            if isinstance(self.optimizer, Optimizer) and self.optimizer.built and epochs > 0:
                self.optimizer.finalize_variable_values(self.trainable_weights)
        callbacks.on_train_end(logs)
        return self.history

    def _validate(self, arguments: dict[str, Any], callbacks: Any) -> dict[str, Any]:
        if self._eval_epoch_iterator is None:
            self._eval_epoch_iterator = self._feed(**arguments)
        logs = self.evaluate(
            **arguments, callbacks=callbacks, return_dict=True, _use_cached_eval_dataset=True
        )
        return {f"val_{name}": value for name, value in logs.items()}

    @filter_traceback
    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: Any = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Any = None,
        return_dict: bool = False,
        **kwargs: Any,
    ) -> Any:
        self._assert_compile_called("evaluate")
        is_validation = kwargs.pop("_use_cached_eval_dataset", False)
        if kwargs:
            raise ValueError(f"evaluate has no argument named {' or '.join(kwargs)}.")
        feed = (
            self._eval_epoch_iterator if is_validation else self._feed(x, y, sample_weight, batch_size, steps)
        )
        assert feed is not None
        self.make_test_function()
        self._build_for(feed, self.test_function)
        callbacks = self._callback_list(callbacks, feed, verbose)
        self.stop_evaluating = False
        callbacks.on_test_begin()
        self.reset_metrics()
        logs = pythonify_logs(self._logs_of_epoch("test", feed, callbacks))
        callbacks.on_test_end(logs)
        return logs if return_dict else self._flatten_metrics_in_order(logs)

    @filter_traceback
    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: Any = "auto",
        steps: int | None = None,
        callbacks: Any = None,
    ) -> Any:
        # One batch needs no loop. Nor does it get a progress bar by default, which would show no progress.
        is_plain = not callbacks and steps is None and verbose in ("auto", 0)
        if is_plain and _is_one_batch(x, batch_size or _DEFAULT_BATCH_SIZE):
            return self._predict_batch(pack_x_y_sample_weight(x))

        feed = self._feed(x, None, None, batch_size, steps)
        if not self._is_built():
            self._build_for_prediction(feed.first_batch())
            feed.reset()
        callbacks = self._callback_list(callbacks, feed, verbose)
        self.make_predict_function()
        self.stop_predicting = False
        callbacks.on_predict_begin()
        outputs = list(self._run_epoch("predict", feed, callbacks))
        callbacks.on_predict_end()
        if not outputs:
            raise ValueError("The data has no batches.")
        return joined(outputs)

    def _feed(self, x: Any, y: Any, sample_weight: Any, batch_size: Any, steps: Any, **others: Any) -> Feed:
        return Feed(
            x=x,
            y=y,
            sample_weight=sample_weight,
            batch_size=batch_size,
            steps_per_epoch=steps,
            steps_per_execution=self.steps_per_execution,
            **others,
        )

    def _callback_list(self, callbacks: Any, feed: Feed, verbose: Any, epochs: int = 1, **others: Any) -> Any:
        if isinstance(callbacks, CallbackList):
            return callbacks
        parameters = {"verbose": verbose, "epochs": epochs, "steps": feed.num_batches}
        return CallbackList(callbacks, add_progbar=verbose != 0, model=self, **parameters, **others)

    def _logs_of_epoch(self, mode: str, feed: Feed, callbacks: Any) -> Any:
        last_logs = deque(self._run_epoch(mode, feed, callbacks), maxlen=1)
        if not last_logs:
            return self.get_metrics_result()
        has_own_logs = self._overrides(f"{mode}_step") or self._overrides("compute_metrics")
        if has_own_logs or not self._may_join(mode, callbacks):
            return self._get_metrics_result_or_logs(last_logs[0])
        return last_logs[0]  # These are the metrics' results, and no callback has touched them since.

    def _may_join(self, mode: str, callbacks: Any) -> bool:
        """Return whether many steps may run without a pause for Python."""
        return isinstance(self._function(mode), StepFunction) and not need_each_batch(callbacks, mode)

    def _function(self, mode: str) -> Any:
        if getattr(self, f"{mode}_function") is None:  # A callback has compiled the model again.
            getattr(self, f"make_{mode}_function")()
        return getattr(self, f"{mode}_function")

    def _run_epoch(self, mode: str, feed: Feed, callbacks: Any) -> Iterator[Any]:
        """Yield the results of each run of steps, after the callbacks have seen them."""
        begin, end = (getattr(callbacks, f"on_{mode}_batch_{when}") for when in ("begin", "end"))
        may_join = self._may_join(mode, callbacks)
        if may_change_data(callbacks):
            feed.read_again()
        with feed.catch_stop_iteration():
            for first, last, batches in feed.runs(may_join=may_join):
                begin(first)
                function = self._function(mode)
                results = function(batches, last + 1 - first) if may_join else function(batches)
                end(last, {"outputs": results} if mode == "predict" else results)
                yield results
                if getattr(self, _STOP_FLAGS[mode]):
                    break

    # Single batches

    def train_on_batch(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        class_weight: Any = None,
        return_dict: bool = False,
    ) -> Any:
        self._assert_compile_called("train_on_batch")
        if class_weight is not None:
            if sample_weight is not None:
                raise ValueError("Give train_on_batch either sample_weight or class_weight, but not both.")
            sample_weight = class_weight_to_sample_weights(y, class_weight)
        self.make_train_function()
        return self._logs_of_batch(self.train_function, (x, y, sample_weight), return_dict)

    def test_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False
    ) -> Any:
        self._assert_compile_called("test_on_batch")
        self.make_test_function()
        return self._logs_of_batch(self.test_function, (x, y, sample_weight), return_dict)

    def _logs_of_batch(self, function: Any, data: Any, return_dict: bool) -> Any:
        batch = Batch(data)
        self._build_for(batch, function)
        if isinstance(function, StepFunction):
            logs = pythonify_logs(function.on_batch(batch, resets_metrics=True))
        else:
            self.reset_metrics()
            logs = pythonify_logs(function(iter([data])))
        return logs if return_dict else self._flatten_metrics_in_order(logs)

    def predict_on_batch(self, x: Any) -> Any:
        return self._predict_batch((x,))

    def _predict_batch(self, data: Any) -> Any:
        self.make_predict_function()
        function, batch = self.predict_function, Batch(data)
        if not getattr(function, "has_run", False) and not self._is_built():
            self._build_for_prediction(batch)
        return function.on_batch(batch) if isinstance(function, StepFunction) else function(iter([data]))

    # Building

    def _is_built(self) -> bool:
        return all(layer.built for layer in self._flatten_layers())

    def _overrides(self, method: str) -> bool:
        own = (kind for kind in type(self).__mro__ if method in vars(kind))
        return method in vars(self) or next(own).__module__ not in _MODULES_OF_DEFAULTS

    def _build_for(self, data: Feed | Batch, function: Any) -> None:
        """Make the variables of the model, its metrics and its optimizer, if they are still to be made."""
        is_own_step = self._overrides("train_step")
        if not getattr(function, "has_run", False) and any(self._get_unbuilt_components()):
            specs = _specs(data if isinstance(data, Batch) else data.first_batch())
            if not is_own_step:
                self._symbolic_build(data_batch=specs)
            elif self._overrides("call"):
                # The data of a user's step need not suit `call`. Tracing the step builds whatever is left.
                with suppress(Exception):
                    self._symbolic_build(data_batch=specs)
        if isinstance(data, Feed):
            data.reset()

    def _get_unbuilt_components(self) -> tuple[bool, ...]:
        """Leave the optimizer of a user's step to build itself, for the variables that the step gives it."""
        *others, lacks_optimizer = super()._get_unbuilt_components()
        return *others, lacks_optimizer and not self._overrides("train_step")

    def _build_for_prediction(self, batch: Batch) -> None:
        if not self._overrides("predict_step"):
            with StatelessScope():
                compute_output_spec(self, unpack_x_y_sample_weight(_specs(batch))[0])


def _is_outdated(function: Any, step: Any) -> bool:
    return function is None or (isinstance(function, StepFunction) and function.step != step)


def _specs(batch: Batch) -> Any:
    return batch.nested(map(KerasTensor, (array.shape for array in batch.arrays), map(str, batch.dtypes)))


def _is_one_batch(x: Any, batch_size: int) -> bool:
    """Return whether `x` holds NumPy arrays, which Keras would pass on as they are in a single batch."""
    leaves = [x] if type(x) is np.ndarray else leaves_of(x)
    shapes = {
        each.shape[:1] if type(each) is np.ndarray and each.dtype.char != "e" else () for each in leaves
    }
    return len(shapes) == 1 and (0,) < shapes.pop() <= (batch_size,)


def _with_zeros(gradients: list[Any], weights: list[Any]) -> list[Any]:
    """Give the weights that the loss does not depend on a gradient of zero, as JAX does, but say so."""
    if unused := [weight.path for weight, each in zip(weights, gradients, strict=True) if each is None]:
        warnings.warn(f"The loss does not depend on {unused}, so their gradients are zero.", stacklevel=2)
    return [
        ops.numpy.zeros_like(w) if each is None else each for w, each in zip(weights, gradients, strict=True)
    ]
