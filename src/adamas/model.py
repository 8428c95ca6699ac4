"""Models: what users build, train, run and save."""

import os
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal, NoReturn, Self, final

import numpy as np
from numpy.typing import ArrayLike

from adamas.arguments import flag, refuse_unknown, strict, whole
from adamas.data.preprocessing import Preprocessing
from adamas.destinations import as_path
from adamas.devices.base import Array
from adamas.devices.choice import open_device
from adamas.distributed import lockstep
from adamas.distributed.local_steps import LocalStepper
from adamas.distributed.world import world
from adamas.errors import AdamasError
from adamas.extras import require
from adamas.formats.native.model_file import starts_as_one
from adamas.graph.value import Value
from adamas.inference import classifier_plots, predictions
from adamas.inference.one_step import OneStep
from adamas.inference.predictor import Predictor
from adamas.nn import optimizers
from adamas.nn.assembly import Built, Ports, assemble, stack
from adamas.nn.grafting import graft
from adamas.nn.keras_hints import with_keras_hints
from adamas.nn.layer import Layer
from adamas.nn.losses import LossFunction
from adamas.nn.optimizers import Optimizer
from adamas.process_group import SINGLE_PROCESS
from adamas.training import evaluation as inference, storage
from adamas.training.callbacks import Callback, prepared
from adamas.training.checkpoints.overwriting import FileVersion, file_version
from adamas.training.checkpoints.resuming import Checkpoints, defaults, has_scaled_metrics
from adamas.training.fit import Fit
from adamas.training.fit_config import FitConfig, rising
from adamas.training.inputs import classes, pipelines
from adamas.training.inputs.examples import examples
from adamas.training.inputs.feeds import ArrayFeed, Feed
from adamas.training.inputs.source_kinds import as_batch
from adamas.training.inputs.sources import Sources, Start
from adamas.training.objective import Use, choose
from adamas.training.progress import reporter
from adamas.training.reports import profile, text
from adamas.training.reports.history import History
from adamas.training.shared_layers import SharedLayers, frozen_untrained_error, untrained_error
from adamas.training.state import State
from adamas.training.stepper import Stepper
from adamas.training.trainer import Trainer

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.figure import Figure

    from adamas.data.pipeline.pipeline import Pipeline

# Where a model has several inputs or outputs, a list has an entry for each, and a dictionary goes by name.
Data = ArrayLike | Sequence[ArrayLike] | Mapping[str, ArrayLike]
Source = Any
"""Data, or what brings its own targets: a table, files, shards or an iterable of batches."""
Losses = str | LossFunction | Sequence[str | LossFunction] | Mapping[str, str | LossFunction]
LossWeights = Sequence[float] | Mapping[str, float]
Metrics = Sequence[str | Sequence[str]] | Mapping[str, str | Sequence[str]]
Layers = str | Layer | Iterable[str | Layer]
File = str | os.PathLike[str]
NegativeWeights = Literal["signed", "absolute", "drop"]
Unreadable = Literal["error", "skip"]


@strict
@with_keras_hints
class Model:
    """The layers between some inputs and outputs, with their weights, on a device.

    `seed` decides the first weights, the shuffling and dropout. Without one, each model differs.
    """

    _state: State
    _is_automatic = False
    """Whether the device was left to Adamas, in which case a pickle leaves it to where it is opened."""
    _layers: tuple[tuple[Layer, str], ...] = ()
    """With their names. A model that was loaded or unpickled has only the names."""
    _shared_layers: SharedLayers | None = None
    _untrained_layer: str | None = None
    """A layer that another model has trained, while this one has only its initial weights."""
    _was_given_weights = False
    """Whether its weights came from elsewhere, and may have been trained there."""
    _base_legend: Preprocessing | None = None
    """That of the model which `with_head` copied this one's first layers from."""
    stop_training = False
    """A callback sets this to end the fit with the present epoch."""

    def __init__(
        self, inputs: Ports, outputs: Ports, *, seed: int | None = None, device: str = "auto"
    ) -> None:
        self._start(assemble(inputs, outputs), seed, device)

    def _start(self, built: Built, seed: int | None, device: str, given: Sequence[Array] = ()) -> None:
        """The first weights may be `given`. The initializers are for the rest."""
        network, initializers = built.network, built.initializers
        seed = secrets.randbits(63) if seed is None else whole("seed", seed, least=0)
        if seed >= 2**64:
            raise AdamasError(f"seed must be below 2**64, but is {seed}.")
        weights = (
            draw(weight.value.shape, np.random.default_rng([seed, 2, number]))
            for number, (weight, draw) in enumerate(
                zip(network.weights[len(given) :], initializers, strict=True)
            )
        )
        self._hold(State(network, seed, open_device(device), chain(given, weights)))
        self._layers = tuple((layer, built.names[id(layer)]) for layer in built.layers)
        self._is_automatic, self._was_given_weights = device == "auto", bool(given)
        weighted = {layer.name for layer in network.layers if layer.weights}
        self._shared_layers = SharedLayers(self, (pair for pair in self._layers if pair[1] in weighted))

    def _hold(self, state: State) -> None:
        predictor = Predictor(state, state.network)
        if self._untrained_layer is None:
            predictor.prepare(if_small=True)
        self._state, self._predictor = state, predictor
        self._one_step: OneStep | None = None

    def _refuse_to_predict(self, layer: str) -> None:
        """A predictor that is not prepared has no fast path, so only the slow one needs to check."""
        if self._untrained_layer is None:
            self._untrained_layer = layer
            self._hold(self._state)

    def _usable_state(self) -> State:
        """The state, for a call whose result depends on the weights being the intended ones."""
        if self._untrained_layer is not None:
            raise untrained_error(self._untrained_layer)
        return self._state

    def _own_the_weights(self, *, has_trained: bool = True) -> None:
        self._untrained_layer = None
        if self._shared_layers:
            self._shared_layers.leave(self, has_trained=has_trained)

    def _check_frozen_layers(self) -> None:
        """Training would never replace the random weights of a layer that was frozen for its trained ones."""
        elsewhere = self._shared_layers.trained_elsewhere(self) if self._shared_layers else []
        for layer, name in self._layers:
            if name in elsewhere and name in self._state.network.frozen and layer.trainable:
                raise frozen_untrained_error(name)

    def __call__(self, *_: object, **__: object) -> NoReturn:
        raise AdamasError(
            "A model cannot be called. For its outputs, use model.predict(x). To build on it, use "
            "model.with_head(layers, after=), or call its layers on a new Input."
        )

    @contextmanager
    def _with_network_of(self, checkpoints: Checkpoints) -> Iterator[None]:
        """Take the checkpoint's network, and give it back if the fit ends before it has resumed."""
        state, own = self._state, self._state.network
        if checkpoints.network is own:
            yield
            return
        state.network = checkpoints.network
        try:
            self._hold(state)
            yield
        finally:
            if checkpoints.saved is not None:
                state.network = own
                self._hold(state)

    @cached_property
    def _own_files(self) -> set[FileVersion | None]:
        """The checkpoints and best models that this model was loaded from or has written."""
        return set()

    @strict
    def fit(
        self,
        x: Source,
        y: Data | None = None,
        batch_size: int | None = 32,
        epochs: int = 1,
        verbose: bool | int | str = True,
        *,
        loss: Losses | None = None,
        optimizer: str | Optimizer | None = None,
        metrics: Metrics | None = None,
        loss_weights: LossWeights | None = None,
        label_smoothing: float | None = None,
        validation: float | Source | None = None,
        pipeline: "Pipeline | None" = None,
        sample_weight: ArrayLike | None = None,
        class_weight: Mapping[Any, float] | None = None,
        negative_weights: NegativeWeights = "signed",
        unreadable: Unreadable | None = None,
        shuffle: bool = True,
        callbacks: Sequence[Callback] | None = None,
        checkpoint: File | None = None,
        resume: bool | None = None,
        overwrite: bool = False,
        distributed: bool = False,
        local_steps: int = 1,
    ) -> History:
        """Train for `epochs` more epochs, or that many in all if resuming, and give each epoch's results.

        `loss`, `optimizer`, `metrics` and `pipeline` default to the last fit's. `validation` is a share of
        the rows, `(x, y)`, `(x, y, weights)`, or any other source. Everything but an iterable's later batches
        is checked before the first step, so a refused call changes nothing. If `distributed`, the ranks of an
        MPI job all make this call, and share each batch.

        If `checkpoint` holds another run, `resume` must be True, to go on with it, or False, to start afresh.
        A file there that is not an Adamas model is replaced only with `overwrite=True`.
        """
        state, ranks = self._state, world() if flag("distributed", distributed or False) else SINGLE_PROCESS
        with ranks.together("ending a fit"), ExitStack() as cleanup:
            epochs, local_steps = whole("epochs", epochs, least=0), whole("local_steps", local_steps)
            if not isinstance(resume, bool | np.bool_ | None) or (resume and checkpoint is None):
                raise AdamasError("resume is True or False, and the file to resume from goes in checkpoint=.")
            if local_steps > 1 and not distributed:
                raise AdamasError("local_steps is for ranks, and needs distributed=True.")
            asked = {"epochs": epochs, "local_steps": local_steps, "resume": bool(resume)}
            lockstep.agree_on_call(ranks, state, asked | {"use of checkpoint": checkpoint is not None})
            overwrite, checkpoints = flag("overwrite", overwrite), None
            if checkpoint is not None:
                checkpoints = Checkpoints(
                    checkpoint, state.network, ranks, self._own_files, resume=resume, overwrite=overwrite
                )
                cleanup.enter_context(self._with_network_of(checkpoints))
            default_losses, usual, seed, preprocessing = defaults(state, checkpoints)
            use: Use = "resuming" if checkpoints and checkpoints.saved else "training"
            objective = choose(
                state.network, default_losses, loss, metrics, loss_weights, label_smoothing, use=use
            )
            results = rising(objective, validation is not None)
            hooks = prepared(callbacks, state, results, checkpoints.path if checkpoints else None, ranks.rank)
            optimizer, shuffle = _optimizer(optimizer, usual), flag("shuffle", shuffle)
            resumed = checkpoints.validation_digest if checkpoints else None
            if not resumed:
                self._check_frozen_layers()
            is_trained = state.progress.step or self._was_given_weights
            start: Start = "resuming" if resumed else "trained" if is_trained else "untrained"
            scaled = has_scaled_metrics(checkpoints.saved if checkpoints else None)
            with Sources(
                objective, preprocessing, negative_weights, ranks, unreadable, scaled_metrics=scaled
            ) as sources:
                feed = sources.for_training(
                    x,
                    y,
                    sample_weight,
                    pipeline,
                    epochs,
                    validation=validation,
                    seed=seed,
                    start=start,
                    base=self._base_legend,
                )
                feed, held_out = sources.with_validation(feed, validation, seed, epochs, resumed)
                feed.weigh(sources.by_place(class_weight, x))
                evaluation = None if held_out is None else inference.Evaluation(state, held_out)
                stepper = self._stepper(optimizer, feed, batch_size, local_steps)
                course = FitConfig(stepper, feed, sources.preprocessing, evaluation, shuffle, hooks)
                lockstep.agree_on_course(course, checkpoints)
                fit = Fit(self, course, checkpoints, reporter(verbose, epochs, feed.rows, ranks.rank))
                if epochs or resumed:
                    self._own_the_weights()
                return fit.run(epochs)

    @strict
    def trainer(
        self,
        *,
        loss: Losses | None = None,
        optimizer: str | Optimizer | None = None,
        loss_weights: LossWeights | None = None,
        label_smoothing: float | None = None,
    ) -> Trainer:
        """An object whose `step(x, y)` makes one update, for a loop of your own. The defaults are `fit`'s."""
        state = self._state
        objective = choose(state.network, state.default_losses, loss, None, loss_weights, label_smoothing)
        self._check_frozen_layers()
        trainer = Trainer(lambda: self._state, objective.loss_specs, _optimizer(optimizer, state.optimizer))
        self._own_the_weights()
        return trainer

    @strict
    def evaluate(
        self,
        x: Source,
        y: Data | None = None,
        batch_size: int | None = None,
        verbose: object = False,
        *,
        loss: Losses | None = None,
        metrics: Metrics | None = None,
        loss_weights: LossWeights | None = None,
        label_smoothing: float | None = None,
        sample_weight: ArrayLike | None = None,
        negative_weights: NegativeWeights = "signed",
        unreadable: Unreadable | None = None,
    ) -> dict[str, Any]:
        """The loss and each metric over all rows, weighted. It never prints."""
        state = self._usable_state()
        loss_specs = loss, metrics, loss_weights, label_smoothing
        objective = choose(state.network, state.default_losses, *loss_specs, use="scoring")
        with Sources(objective, state.preprocessing, negative_weights, unreadable=unreadable) as sources:
            return inference.Evaluation(state, sources.feed(x, y, sample_weight), batch_size)()

    def predict(
        self,
        x: Source,
        batch_size: int | None = None,
        verbose: object = False,
        *,
        out: Array | Sequence[Array] | Mapping[str, Array] | None = None,
        **unknown: object,
    ) -> Any:
        """A row of outputs for each row of `x`, or a bare row for a bare row. Several outputs give a list.

        A row that holds a NaN or an infinity gives NaN. It never prints. Many threads may call it at once.
        With `unreadable="skip"`, an image that cannot be read gives NaN too.
        """
        # A decorator such as `strict` would cost a fifth of a tiny network's call, and a keyword some more.
        if unknown:
            others = {name: value for name, value in unknown.items() if name != "unreadable"}
            refuse_unknown("predict", others, ["x", "batch_size", "verbose", "out", "unreadable"])
        is_plain = batch_size is None or (type(batch_size) is int and batch_size > 0)
        if is_plain and (y := self._predictor.quick(x, out)) is not None:
            return y
        state, unreadable = self._usable_state(), unknown.get("unreadable")
        outputs = predictions.of_any(state, self._predictor, x, batch_size, out, unreadable)
        return outputs if len(outputs) > 1 else outputs[0]

    @strict
    def predict_table(
        self, x: Source, keep: str | Sequence[str] = (), *, unreadable: Unreadable | None = None
    ) -> "pl.LazyFrame":
        """For each raw row, the columns in `keep`, `prediction`, and for classes each one's probability."""
        require("polars", "predict_table")
        from adamas.inference.result_tables import table_of

        return table_of(self._usable_state(), self._predicting(None), x, keep, unreadable=unreadable)

    def _predicting(self, batch_size: int | None) -> predictions.Predict:
        return predictions.predicting(self._predictor, batch_size)

    @property
    def pipeline(self) -> "Pipeline | None":
        """What turns raw rows into the model's inputs. A fit on a table or on its shards sets it."""
        return self._state.preprocessing.pipeline

    @pipeline.setter
    def pipeline(self, pipeline: "Pipeline | None") -> None:
        self._state.preprocessing = pipelines.with_pipeline(
            self._state.network, self._state.preprocessing, pipeline
        )

    @property
    def labels(self) -> list[Any] | None:
        """The classes' names, in the order of the outputs."""
        return None if self._state.preprocessing.labels is None else list(self._state.preprocessing.labels)

    @labels.setter
    def labels(self, labels: Iterable[Any] | None) -> None:
        self._state.preprocessing = pipelines.with_labels(
            self._state.network, self._state.preprocessing, labels
        )

    def step(
        self, x: Data, state: ArrayLike | None = None, *, out: Sequence[Any] | None = None, **unknown: object
    ) -> tuple[Any, Array]:
        """The output at one more time of a sequence, and the state to pass with the time after it.

        `x` has no time axis. A `state` of None, or of zeros, begins a sequence. The model keeps nothing.
        With a pipeline, `x` may be a raw row such as `{"speed": 3.5}`, and the output is then in the target's
        units. A NumPy array goes straight to the network.
        """
        if unknown:
            refuse_unknown("step", unknown, ["x", "state", "out"])
        return (self._one_step or self._stepping())(x, state, out)

    @strict
    def initial_state(self, rows: int | None = None) -> Array:
        """The zeros that `step` begins with, for a bare row unless `rows` is given. It compiles the step."""
        return self._stepping().first_state(None if rows is None else whole("rows", rows, least=0))

    def _stepping(self) -> OneStep:
        self._one_step = self._one_step or OneStep(self._usable_state())
        return self._one_step

    @strict
    def gradients(
        self,
        x: Data,
        y: Data,
        *,
        loss: Losses | None = None,
        loss_weights: LossWeights | None = None,
        label_smoothing: float | None = None,
        sample_weight: ArrayLike | None = None,
        class_weight: Mapping[int, float] | None = None,
        negative_weights: NegativeWeights = "signed",
    ) -> tuple[float, list[Array]]:
        """The loss of the rows as one training batch, and its gradient for each weight that is trained."""
        state = self._state
        objective = choose(state.network, state.default_losses, loss, (), loss_weights, label_smoothing)
        x, y = as_batch(state.network, state.preprocessing, x, y)
        data = examples(objective, x, y, sample_weight, negative_weights)
        return inference.gradients(state, classes.weighted(data, class_weight))

    @strict
    def profile(
        self,
        x: Data,
        y: Data | None = None,
        *,
        loss: Losses | None = None,
        optimizer: str | Optimizer | None = None,
        metrics: Metrics | None = None,
        batch_size: int = 32,
        steps: int = 10,
    ) -> profile.Profile:
        """Time each kernel of a training step, or of a prediction if there is no `y`. Changes nothing."""
        state, steps = self._state, whole("steps", steps)
        x, y = as_batch(state.network, state.preprocessing, x, y)
        if y is None:
            return profile.of_prediction(state, x, batch_size, steps)
        objective = choose(state.network, state.default_losses, loss, metrics)
        data = examples(objective, x, y)
        stepper = self._stepper(_optimizer(optimizer, state.optimizer), ArrayFeed(data), batch_size)
        return profile.of_training(stepper, data, steps)

    @strict
    def plot_roc(
        self,
        x: Source,
        y: ArrayLike | None = None,
        path: File | None = None,
        *,
        labels: Sequence[object] | None = None,
        sample_weight: ArrayLike | None = None,
        negative_weights: NegativeWeights = "signed",
        unreadable: Unreadable | None = None,
        output: str | None = None,
        overwrite: bool = False,
    ) -> "Figure":
        """Draw each class's ROC curve on these rows. The figure is saved to `path`, or else shown."""
        data = classifier_plots.Data(x, y, sample_weight, negative_weights, unreadable)
        return classifier_plots.roc(self._usable_state(), data, path, labels, output, overwrite)

    @strict
    def plot_confusion(
        self,
        x: Source,
        y: ArrayLike | None = None,
        path: File | None = None,
        *,
        labels: Sequence[object] | None = None,
        sample_weight: ArrayLike | None = None,
        negative_weights: NegativeWeights = "signed",
        unreadable: Unreadable | None = None,
        output: str | None = None,
        overwrite: bool = False,
    ) -> "Figure":
        """Draw the confusion matrix of these rows. The figure is saved to `path`, or else shown."""
        data = classifier_plots.Data(x, y, sample_weight, negative_weights, unreadable)
        return classifier_plots.confusion(self._usable_state(), data, path, labels, output, overwrite)

    @property
    def learning_rate(self) -> float | None:
        """The next step's, or None before any training. Setting it scales a schedule and keeps moments."""
        return self._state.learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self._state.set_learning_rate(rate)

    @strict
    def freeze(self, layers: Layers) -> None:
        """Make training leave these layers alone. Each is a layer's object or its name."""
        self._state.set_frozen(self._layer_names(layers), True)

    @strict
    def unfreeze(self, layers: Layers) -> None:
        """Let training change these layers again."""
        self._state.set_frozen(self._layer_names(layers), False)

    @property
    def layer_names(self) -> list[str]:
        """In the order of `summary`."""
        return list(dict.fromkeys(layer.name for layer in self._state.network.layers))

    @strict
    def with_head(
        self, layers: Sequence[Layer], *, after: str | Layer, freeze: bool = False, seed: int | None = None
    ) -> "Model":
        """A new model: a copy of this one as far as the layer `after`, and then these layers."""
        state, model = self._usable_state(), Model.__new__(Model)
        found = graft(state.network, self._name_of(after), layers, flag("freeze", freeze))
        old = state.copies({name: state.weights[name] for name in found.kept})
        model._start(found.built, seed, self.device, list(old.values()))
        model._is_automatic = self._is_automatic
        model._was_given_weights = bool(old) and bool(state.progress.step or self._was_given_weights)
        model._base_legend = state.preprocessing if state.preprocessing.record else self._base_legend
        if names := state.preprocessing.columns.get("inputs"):
            model._state.preprocessing = Preprocessing(columns={"inputs": names})
        return model

    def get_weights(self) -> list[Array]:
        """Copies of the weights, in Keras's order and layouts."""
        return self._state.get_weights()

    @strict
    def set_weights(self, weights: Sequence[ArrayLike]) -> None:
        """Replace every weight, or none if any is misshapen or not finite."""
        untrained = self._shared_layers.untrained_models() if self._shared_layers else set()
        initial = [model.get_weights() for model in untrained]
        self._state.set_weights(weights)
        # A copy of some model's initial weights, as for another device, has not been trained.
        is_copy = any(len(own) == len(weights) and all(map(np.array_equal, own, weights)) for own in initial)
        self._was_given_weights = self._was_given_weights or not is_copy
        self._own_the_weights(has_trained=not is_copy)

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

    @strict
    def to(self, device: str) -> Self:
        """Move the model, with its training state, and return it."""
        self._hold(storage.move(self._state, open_device(device)))
        self._is_automatic = device == "auto"
        return self

    @strict
    def save(self, filepath: File, *, overwrite: bool = False) -> None:
        """Write the model to one safetensors file. A failure leaves an earlier file intact.

        A file at `filepath` that is not an Adamas model is replaced only with `overwrite=True`.
        """
        storage.save(self._usable_state(), filepath, flag("overwrite", overwrite))

    @strict
    def export(
        self,
        filepath: File,
        *,
        preprocessing: bool = True,
        length: int | None = None,
        overwrite: bool = False,
    ) -> None:
        """Write the model as ONNX, or as C with its header, by the suffix. The pipeline goes with it.

        `length` takes the place of a time axis of None. A file of another kind, or C that Adamas did not
        write, is replaced only with `overwrite=True`.
        """
        preprocessing, overwrite = flag("preprocessing", preprocessing), flag("overwrite", overwrite)
        storage.export(self._usable_state(), filepath, preprocessing, length, overwrite)

    def __getstate__(self) -> tuple[storage.Parcel, str, str | None, bool]:
        device = "auto" if self._is_automatic else self.device
        return storage.pack(self._state), device, self._untrained_layer, self._was_given_weights

    def __setstate__(self, pickled: tuple[storage.Parcel, str, str | None, bool]) -> None:
        # A pickle of release 1084f54 has only the first two.
        parcel, device, self._untrained_layer, self._was_given_weights = (*pickled, None, True)[:4]
        self._hold(storage.unpack(parcel, open_device(device)))
        self._is_automatic = device == "auto"

    def _stepper(self, optimizer: Optimizer, data: Feed, asked: int | None, local_steps: int = 1) -> Stepper:
        batch = inference.batch_for(data.objective.network, 32 if asked is None else asked, data.rows)
        recipe = self._state, data.objective, optimizer, data.form, batch, data.ranks
        return (
            LocalStepper(*recipe, local_steps) if min(local_steps, data.ranks.count) > 1 else Stepper(*recipe)
        )

    def _name_of(self, layer: object) -> str:
        name = layer if isinstance(layer, str) else next((n for own, n in self._layers if own is layer), None)
        if name is None:
            raise AdamasError(
                f"{repr(layer)[:80]} is not one of the layers that this model was made of. "
                "Give a layer's name, as summary() prints it."
            )
        return name

    def _layer_names(self, layers: object) -> list[str]:
        several = layers if isinstance(layers, Iterable) and not isinstance(layers, str) else [layers]
        return sorted(self._state.network.with_parts(map(self._name_of, several)))


def _optimizer(given: str | Optimizer | None, usual: Optimizer | None) -> Optimizer:
    return optimizers.resolve(usual or "adam" if given is None else given)


@final
@strict
class Sequential(Model):
    """A model of layers applied in turn, after an `Input`."""

    def __init__(
        self, layers: Sequence[Value | Layer], *, seed: int | None = None, device: str = "auto"
    ) -> None:
        self._start(stack(layers), seed, device)


@strict
def load(filepath: File, device: str = "auto") -> Model:
    """Read a model that `save` wrote, or a .keras, .h5 or .onnx file. Nothing in the file is executed."""
    model = Model.__new__(Model)
    model._own_files.add(file_version(path := as_path(filepath, "a model file")))
    model._hold(storage.load(filepath, open_device(device)))
    state = model._state
    model._was_given_weights = bool(state.default_losses or state.preprocessing.record) or not starts_as_one(
        path
    )
    model._is_automatic = device == "auto"
    return model
