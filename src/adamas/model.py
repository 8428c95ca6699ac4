"""Models: what users build, train, run and save."""

import os
import secrets
from collections.abc import Callable, Sequence
from typing import Any, Literal, Self, final

import numpy as np
from numpy.typing import ArrayLike

from adamas.devices.base import Array
from adamas.devices.choice import open_device
from adamas.errors import AdamasError
from adamas.graph.value import Value
from adamas.nn import optimizers
from adamas.nn.arguments import strict, whole
from adamas.nn.assembly import Built, Ports, assemble, stack
from adamas.nn.layer import Layer
from adamas.nn.losses import LossFunction
from adamas.nn.optimizers import Optimizer
from adamas.training import inference, profile, storage, text
from adamas.training.arrays import rows_of
from adamas.training.examples import Examples, examples
from adamas.training.fit import History, fit
from adamas.training.objective import Objective, choose
from adamas.training.report import reporter
from adamas.training.state import State
from adamas.training.trainer import Trainer

NegativeWeights = Literal["signed", "absolute", "drop"]


@strict
class Model:
    """The layers between some inputs and outputs, with their weights, on a device.

    `seed` decides the first weights, the shuffling and dropout. Without one, each model differs.
    """

    _state: State
    _is_automatic = False
    """Whether the device was left to Adamas, in which case a pickle leaves it to where it is opened."""

    def __init__(
        self, inputs: Ports, outputs: Ports, *, seed: int | None = None, device: str = "auto"
    ) -> None:
        self._start(assemble(inputs, outputs), seed, device)

    def _start(self, built: Built, seed: int | None, device: str) -> None:
        network, initializers = built.network, built.initializers
        seed = secrets.randbits(63) if seed is None else whole("seed", seed, least=0)
        if seed >= 2**64:
            raise AdamasError(f"seed must be below 2**64, but is {seed}.")
        weights = (
            draw(weight.value.shape, np.random.default_rng([seed, 2, number]))
            for number, (weight, draw) in enumerate(zip(network.weights, initializers, strict=True))
        )
        self._state = State(network, seed, open_device(device), weights)
        self._is_automatic = device == "auto"

    @strict
    def fit(
        self,
        x: ArrayLike,
        y: ArrayLike,
        batch_size: int = 32,
        epochs: int = 1,
        verbose: bool | int | str = True,
        *,
        loss: str | LossFunction | None = None,
        optimizer: str | Optimizer | None = None,
        metrics: Sequence[str] | None = None,
        validation: Sequence[ArrayLike] | None = None,
        sample_weight: ArrayLike | None = None,
        negative_weights: NegativeWeights = "signed",
        shuffle: bool = True,
    ) -> History:
        """Train for `epochs` more epochs, and give each epoch's loss and metrics.

        `loss`, `optimizer` and `metrics` default to the last fit's. `validation` is `(x, y)` or
        `(x, y, weights)`. All data is checked before the first step, so a refused call changes nothing.
        """
        epochs = whole("epochs", epochs, least=0)
        objective, data = self._task(x, y, loss, metrics, sample_weight, negative_weights)
        evaluation = None if validation is None else self._validation(objective, validation, negative_weights)
        trainer = self._trainer(objective, optimizer, data, batch_size)
        return fit(trainer, epochs, bool(shuffle), evaluation, reporter(verbose, epochs, len(data)))

    @strict
    def evaluate(
        self,
        x: ArrayLike,
        y: ArrayLike,
        batch_size: int | None = None,
        verbose: object = False,
        *,
        loss: str | LossFunction | None = None,
        metrics: Sequence[str] | None = None,
        sample_weight: ArrayLike | None = None,
        negative_weights: NegativeWeights = "signed",
    ) -> dict[str, float]:
        """The weighted mean of the loss and each metric over all rows. It never prints."""
        objective, data = self._task(x, y, loss, metrics, sample_weight, negative_weights)
        return inference.Evaluation(self._state, objective, data, batch_size)()

    @strict
    def predict(
        self,
        x: ArrayLike,
        batch_size: int | None = None,
        verbose: object = False,
        *,
        out: Array | None = None,
    ) -> Array:
        """A row of outputs for each row of `x`, or a bare row for a bare row. It never prints.

        A row that holds a NaN or an infinity gives NaN. Many threads may call this at once.
        """
        return inference.predict(self._state, x, batch_size, out)

    @strict
    def gradients(
        self,
        x: ArrayLike,
        y: ArrayLike,
        *,
        loss: str | LossFunction | None = None,
        sample_weight: ArrayLike | None = None,
        negative_weights: NegativeWeights = "signed",
    ) -> tuple[float, list[Array]]:
        """The loss of the rows as one training batch, and its gradient for each of `get_weights()`."""
        return inference.gradients(self._state, *self._task(x, y, loss, (), sample_weight, negative_weights))

    @strict
    def profile(
        self,
        x: ArrayLike,
        y: ArrayLike | None = None,
        *,
        loss: str | LossFunction | None = None,
        optimizer: str | Optimizer | None = None,
        metrics: Sequence[str] | None = None,
        batch_size: int = 32,
        steps: int = 10,
    ) -> profile.Profile:
        """Time each kernel of a training step, or of a prediction if there is no `y`. Changes nothing."""
        state, steps = self._state, whole("steps", steps)
        if y is None:
            rows, _ = rows_of("x", x, state.network.input.shape)
            return profile.of_prediction(
                state, rows, inference.batch_for(state.network, batch_size, len(rows)), steps
            )
        objective, data = self._task(x, y, loss, metrics, None, "signed")
        return profile.of_training(self._trainer(objective, optimizer, data, batch_size), steps)

    def get_weights(self) -> list[Array]:
        """Copies of the weights, in Keras's order and layouts."""
        return list(self._state.copies(self._state.weights).values())

    def set_weights(self, weights: Sequence[ArrayLike]) -> None:
        """Replace every weight, or none if any is misshapen or not finite."""
        self._state.set_weights(weights)

    def count_params(self) -> int:
        """How many numbers the weights hold."""
        return self._state.network.parameter_count

    @strict
    def summary(self, *, print_fn: Callable[[str], object] | None = None) -> None:
        """Print each layer's output shape and number of parameters."""
        (print_fn or print)(text.summary(self._state.network))

    @property
    def device(self) -> str:
        """The name of the device that holds the model."""
        return self._state.device.name

    def to(self, device: str) -> Self:
        """Move the model, with its training state, and return it."""
        self._state = storage.move(self._state, open_device(device))
        self._is_automatic = device == "auto"
        return self

    @strict
    def save(self, filepath: str | os.PathLike[str]) -> None:
        """Write the model to one safetensors file. A failure leaves an earlier file intact."""
        storage.save(self._state, filepath)

    def __getstate__(self) -> tuple[storage.Parcel, str]:
        return storage.pack(self._state), "auto" if self._is_automatic else self.device

    def __setstate__(self, pickled: tuple[storage.Parcel, str]) -> None:
        self._state = storage.unpack(pickled[0], open_device(pickled[1]))
        self._is_automatic = pickled[1] == "auto"

    def _task(
        self,
        x: object,
        y: object,
        loss: Any,
        metrics: Sequence[str] | None,
        weights: object,
        negative_weights: str,
    ) -> tuple[Objective, Examples]:
        network = self._state.network
        objective = choose(network, self._state.habits, loss, metrics)
        return objective, examples(network, objective.loss, x, y, weights, negative_weights)

    def _trainer(self, objective: Objective, optimizer: Any, data: Examples, batch_size: int) -> Trainer:
        chosen = optimizers.resolve(self._state.optimizer or "adam" if optimizer is None else optimizer)
        return Trainer(self._state, objective, chosen, data, 32 if batch_size is None else batch_size)

    def _validation(self, objective: Objective, given: object, negative_weights: str) -> inference.Evaluation:
        if not isinstance(given, tuple | list) or len(given) not in (2, 3):
            raise AdamasError(
                f"validation must be (x, y) or (x, y, weights), but is a {type(given).__name__}."
            )
        x, y, weights = (*given, None)[:3]
        try:
            data = examples(self._state.network, objective.loss, x, y, weights, negative_weights)
        except AdamasError as error:
            raise AdamasError(f"In the validation data: {error}") from None
        return inference.Evaluation(self._state, objective, data, None)


@final
@strict
class Sequential(Model):
    """A model of layers applied in turn, after an `Input`."""

    def __init__(
        self, layers: Sequence[Value | Layer], *, seed: int | None = None, device: str = "auto"
    ) -> None:
        self._start(stack(layers), seed, device)


def load(filepath: str | os.PathLike[str], device: str = "auto") -> Model:
    """Read a model that `save` wrote. Nothing in the file is executed."""
    model = Model.__new__(Model)
    model._state = storage.load(filepath, open_device(device))
    model._is_automatic = device == "auto"
    return model
