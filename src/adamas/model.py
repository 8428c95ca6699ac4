"""`Model`: what users build, train, run and save. Its work is done in `training/` and `inference/`."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias, final

from numpy.typing import ArrayLike

from adamas.arguments import flag, refuse_unknown, strict, whole_number
from adamas.composition import by_name, parts
from adamas.devices.base import Array
from adamas.devices.choice import open_device
from adamas.errors import AdamasError
from adamas.extras import require
from adamas.formats import foreign
from adamas.formats.native import model_file
from adamas.graph.value import Shape, Value
from adamas.inference import classifier_plots, profiling
from adamas.inference.evaluate import as_classifier, evaluate, loss_and_gradients
from adamas.inference.one_step import OneStep
from adamas.inference.predictions import predict_any
from adamas.inference.predictor import Predictor
from adamas.nn.assembly import BuiltNetwork, Ports, assemble, stack
from adamas.nn.keras_hints import with_keras_hints
from adamas.nn.layer import Layer
from adamas.nn.optimization.losses import LossFunction
from adamas.nn.optimization.optimizers import Optimizer
from adamas.nn.scope import check_name
from adamas.nn.weights import Weight
from adamas.training import storage
from adamas.training.callbacks import Callback
from adamas.training.checkpoints.overwriting import model_destination
from adamas.training.fit import fit
from adamas.training.fit_setup import FitArguments, choose_optimizer
from adamas.training.inputs.opening import check_batch
from adamas.training.inputs.pipelines import with_labels, with_pipeline
from adamas.training.losses.added_losses import model_losses
from adamas.training.model_state import ModelState
from adamas.training.model_trainer import ModelTrainer, trainer_losses
from adamas.training.objective import choose_objective
from adamas.training.reports.history import History
from adamas.training.reports.text import summary
from adamas.training.shared_inputs import mark_models_behind_pipelines
from adamas.training.strategy import Strategy

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.figure import Figure

    from adamas.data.pipeline.pipeline import Pipeline
    from adamas.inference.calling import ModelCall
    from adamas.inference.jacobian import Jacobian

Arrays = ArrayLike | Sequence[ArrayLike] | Mapping[str, ArrayLike]
"""An array. For several inputs or outputs, a list with one for each, or a dictionary by name."""
DataSource = Any
"""Arrays, or what brings its own targets: a table, files, shards or an iterable of batches."""
NameOrFunction = str | LossFunction
Losses = NameOrFunction | Sequence[NameOrFunction | None] | Mapping[str, NameOrFunction | None]
LossWeights = Sequence[float] | Mapping[str, float]
OutputMetrics = NameOrFunction | Sequence[NameOrFunction]
Metrics = Sequence[OutputMetrics] | Mapping[str, OutputMetrics]
ClassWeights = Mapping[Any, float] | Mapping[str, Mapping[int, float]] | Sequence[Mapping[int, float] | None]
LayerLike: TypeAlias = "str | Layer | Model"
"""A layer's name or object. A nested model counts as a layer."""
Layers: TypeAlias = "LayerLike | Iterable[LayerLike]"
FilePath = str | os.PathLike[str]
NegativeWeights = Literal["signed", "absolute", "drop"]
Unreadable = Literal["error", "skip"]


@strict
@with_keras_hints
class Model:
    """The layers between some inputs and outputs, with their weights, on a device.

    Args:
        inputs: A value from `Input`, or a list or a dictionary of them.
        outputs: A value that layers have computed from the inputs, or a list or a dictionary of them.
        seed: Decides the initial weights, the shuffling and dropout. Without one, each model differs.
        device: "auto", "cpu", "cuda", "opencl", or a numbered one such as "cuda:1". With "auto", a model that
            calls others goes where they are.
        name: What it is called as a layer of another model.

    Attributes:
        stop_training: A callback sets this to end the fit with the present epoch.

    Example:
        >>> x = ad.Input((3,))
        >>> model = ad.Model(x, x + ad.Dense(3, "relu")(x), seed=0)
        >>> model.predict(np.ones((5, 3))).shape
        (5, 3)
    """

    stop_training = False

    def __init__(
        self,
        inputs: Ports,
        outputs: Ports,
        *,
        seed: int | None = None,
        device: str = "auto",
        name: str | None = None,
    ) -> None:
        self._initialize(assemble(inputs, outputs), seed, device, name)

    def _initialize(self, built: BuiltNetwork, seed: int | None, device: str, name: str | None) -> None:
        check_name(name)
        if name is not None:
            built = replace(built, network=replace(built.network, name=name))
        state = storage.initialize(built, seed, None if device == "auto" else open_device(device))
        parts.inherit_from_first_model(state)
        was_chosen = any(isinstance(each, Model) and not each._device_choice for each, _ in built.layers)
        self._set_state(state, state.device.name if was_chosen else device)

    def _set_state(self, state: ModelState, device: str) -> Self:
        self._state = state
        self._device_choice = "auto" if device == "auto" else None  # A pickle then chooses again.
        self._predictor = Predictor(state)
        self._predictor.prepare(only_if_small=True)
        self._call: ModelCall | None = None
        self._one_step: OneStep | None = None
        self._jacobian: Jacobian | None = None
        return self

    def _weights_version(self) -> int:
        return self._state.store.version

    def _row_shapes(self) -> dict[str, Shape]:
        return {port.name: port.value.shape[1:] for port in self._state.network.inputs}

    def _usable_state(self) -> ModelState:
        self._state.provenance.check_usable()
        return self._state

    @strict
    def __call__(self, x: Any, training: bool | None = None) -> Any:
        """Return the outputs for `x`. Under `jit` or `grad`, they can be differentiated and trained on.

        On the values of a network, the model is a layer, and the new model shares its weights.

        Args:
            x: Inputs of shape (rows, ...), or a list or a dictionary of them: a network's values, traced
                values, arrays or tensors. They go straight to the network, and not through a pipeline.
            training: Whether dropout acts, and batch normalization uses and records the batch's statistics.
                By default a layer follows the mode of the outer network, and any other call is as for False.

        Returns:
            The output, or a list if there are several.

        Example:
            >>> model = ad.Sequential([ad.Input((3,)), ad.Dense(1)])
            >>> ad.grad(lambda x: model(x).sum())(np.ones((5, 3))).shape
            (5, 3)
            >>> ad.Sequential([ad.Input((3,)), ad.Dropout(0.1), model]).weights == model.weights
            True
        """
        if self._call is None:
            from adamas.inference import calling  # It loads `jit` and tensors, which `fit` has no use for.

            self._call = calling.ModelCall(self._state, self._predictor)
        return self._call.outputs(self, x, None if training is None else flag("training", training))

    @strict
    def fit(
        self,
        x: DataSource,
        y: Arrays | None = None,
        batch_size: int | None = 32,
        epochs: int = 1,
        verbose: bool | int | str = True,
        *,
        step: Callable[..., Mapping[str, Any]] | None = None,
        loss: Losses | None = None,
        optimizer: str | Optimizer | None = None,
        metrics: Metrics | None = None,
        loss_weights: LossWeights | None = None,
        label_smoothing: float | None = None,
        validation: float | DataSource | None = None,
        pipeline: "Pipeline | None" = None,
        sample_weight: Arrays | None = None,
        class_weight: ClassWeights | None = None,
        negative_weights: NegativeWeights = "signed",
        unreadable: Unreadable | None = None,
        shuffle: bool = True,
        callbacks: Sequence[Callback] | None = None,
        checkpoint: FilePath | None = None,
        resume: bool | None = None,
        overwrite: bool = False,
        distributed: bool = False,
        local_steps: int = 1,
    ) -> History:
        """Train the model, going on from its present weights.

        Everything but an iterable's later batches is checked before the first step, so a call that is
        refused changes nothing. `loss`, `optimizer`, `metrics` and `pipeline` default to the last fit's.

        Args:
            x: Inputs of shape (rows, ...). Or else a table, files, shards or an iterable of batches, which
                bring their own targets.
            y: The targets: labels of shape (rows,), or numbers with the output's shape. For a loss function
                of your own, they may have any shape, or be absent.
            batch_size: The rows in each step, of all ranks together.
            epochs: How many more epochs to train, or how many in all when resuming.
            verbose: Whether to show progress on standard error.
            step: A function of a batch's `(x, y)` to run in place of `loss` and `optimizer`, as under `jit`.
                It calls its own trainers, and returns a dictionary of numbers for the history. Then `y` may
                be absent or a dictionary, and the arrays may have any shapes.
            loss: A name such as "mse", or a function of (targets, outputs) or of the outputs alone. A final
                softmax or sigmoid implies its own. Penalties and what layers give `scope.add_loss` are added.
            optimizer: An optimizer or its name. The first fit defaults to Adam. One that equals the last
                fit's goes on with its moments.
            metrics: Names such as "accuracy", or functions like those for `loss`.
            loss_weights: What each output's loss is multiplied by.
            label_smoothing: The share of each cross-entropy target to spread over all classes.
            validation: A share of the rows to hold out, `(x, y)`, `(x, y, weights)`, or any other source.
            pipeline: A fitted `Pipeline`, which turns a table's rows into inputs and targets.
            sample_weight: A weight for each row, or a list or a dictionary of them for each output.
            class_weight: A weight for each label, for the loss alone. Several outputs each have their own.
            negative_weights: Whether negative sample weights count as they are, by their size, or not at all.
            unreadable: Whether an image that cannot be read is an error or is skipped.
            shuffle: Whether each epoch takes the rows in a new order.
            callbacks: Objects such as `EarlyStopping`, which are called between epochs.
            checkpoint: A file in which to keep all that is needed to resume exactly.
            resume: If the checkpoint holds another run, True goes on with it, and False starts afresh.
            overwrite: Whether the checkpoint may replace a file that is not an Adamas model.
            distributed: Whether the ranks of an MPI job all make this call, and share each batch.
            local_steps: With ranks, how many steps each takes alone before they average their weights.

        Returns:
            A dictionary with a list for the loss and for each metric, which has an entry for each epoch.

        Example:
            >>> model = ad.Sequential([ad.Input((2,)), ad.Dense(2, "softmax")], seed=0)
            >>> x = np.random.default_rng(0).normal(size=(100, 2))
            >>> history = model.fit(x, x[:, 0] > 0, epochs=2, metrics=["accuracy"], validation=0.2)
            >>> list(history)
            ['loss', 'accuracy', 'val_loss', 'val_accuracy']
        """
        arguments = FitArguments(
            x=x,
            y=y,
            batch_size=batch_size,
            epochs=epochs,
            verbose=verbose,
            step=step,
            loss=loss,
            optimizer=optimizer,
            metrics=metrics,
            loss_weights=loss_weights,
            label_smoothing=label_smoothing,
            validation=validation,
            pipeline=pipeline,
            sample_weight=sample_weight,
            class_weight=class_weight,
            negative_weights=negative_weights,
            unreadable=unreadable,
            shuffle=shuffle,
            callbacks=callbacks,
            checkpoint=checkpoint,
            resume=resume,
            overwrite=overwrite,
        )
        if step is not None and local_steps != 1:
            raise AdamasError("With step=, ranks share every step exactly, so leave local_steps out.")
        return fit(self, self._state, arguments, _strategy(distributed, local_steps))

    @strict
    def trainer(
        self,
        *,
        loss: Losses | None = None,
        optimizer: str | Optimizer | None = None,
        loss_weights: LossWeights | None = None,
        label_smoothing: float | None = None,
    ) -> ModelTrainer:
        """Return a `Trainer` whose `step(x, y)` makes one update, for a loop of your own.

        The arguments and their defaults are `fit`'s. The trainer shares the optimizer's state with `fit`.
        Its `minimize` needs no `loss` here.

        Example:
            >>> trainer = ad.Sequential([ad.Input((3,)), ad.Dense(1)]).trainer(loss="mse", optimizer="sgd")
            >>> loss = trainer.step(np.eye(3), np.ones(3))
        """
        state = self._state
        losses = trainer_losses(state, loss, loss_weights, label_smoothing)
        return ModelTrainer(state, losses, choose_optimizer(optimizer, state.optimizer))

    @strict
    def evaluate(
        self,
        x: DataSource,
        y: Arrays | None = None,
        batch_size: int | None = None,
        verbose: object = False,
        *,
        loss: Losses | None = None,
        metrics: Metrics | None = None,
        loss_weights: LossWeights | None = None,
        label_smoothing: float | None = None,
        sample_weight: Arrays | None = None,
        negative_weights: NegativeWeights = "signed",
        unreadable: Unreadable | None = None,
    ) -> dict[str, Any]:
        """Return a dictionary of the loss and each metric, over all rows.

        The arguments are `fit`'s, and the loss and metrics default to the last fit's. It never prints.

        Example:
            >>> model = ad.Sequential([ad.Input((3,)), ad.Dense(1)])
            >>> list(model.evaluate(np.eye(3), np.ones(3), loss="mse", metrics=["mae"]))
            ['loss', 'mae']
        """
        state = self._usable_state()
        objective = choose_objective(
            state.network, state.default_losses, loss, metrics, loss_weights, label_smoothing, use="scoring"
        )
        options = {
            "sample_weight": sample_weight,
            "negative_weights": negative_weights,
            "unreadable": unreadable,
        }
        return evaluate(state, objective, x, y, batch_size, **options)

    def predict(
        self,
        x: DataSource,
        batch_size: int | None = None,
        verbose: object = False,
        *,
        out: Array | Sequence[Array] | Mapping[str, Array] | None = None,
        **options: object,
    ) -> Any:
        """Return the outputs for each row of `x`. Many threads may call it at once.

        Args:
            x: Inputs of shape (rows, ...), or one row without that axis. Or else a table, files, shards, an
                iterable of batches, or a raw row as a dictionary.
            batch_size: The rows in each step. It changes no result.
            verbose: Accepted as in Keras. It never prints.
            out: An array of floats, or of the output's type, to write the result in, or one for each output.
            **options: Only `unreadable="skip"`, with which an image that cannot be read gives NaN.

        Returns:
            An array of shape (rows, ...), without the rows if `x` had none, or a list if there are
            several outputs. A row that holds a NaN or an infinity gives NaN.

        Example:
            >>> model = ad.Sequential([ad.Input((3,)), ad.Dense(2)])
            >>> model.predict(np.ones((5, 3))).shape, model.predict(np.ones(3)).shape
            ((5, 2), (2,))
        """
        # A decorator such as `strict` would cost a fifth of a tiny network's call, and a keyword some more.
        if options:
            unknown = {name: value for name, value in options.items() if name != "unreadable"}
            refuse_unknown("predict", unknown, ["x", "batch_size", "verbose", "out", "unreadable"])
        is_plain = batch_size is None or (type(batch_size) is int and batch_size > 0)
        if is_plain and (y := self._predictor.quick(x, out)) is not None:
            return y
        state, unreadable = self._usable_state(), options.get("unreadable")
        outputs = predict_any(
            state.network, state.preprocessing, self._predictor, x, batch_size, out, unreadable
        )
        return outputs if len(outputs) > 1 else outputs[0]

    @strict
    def predict_table(
        self, x: DataSource, keep: str | Sequence[str] = (), *, unreadable: Unreadable | None = None
    ) -> "pl.LazyFrame":
        """Return a lazy table of each raw row's `prediction`, and for classes each one's probability.

        Args:
            x: A table, or its files.
            keep: Columns of `x` to copy into the result, such as an identifier.
            unreadable: Whether an image that cannot be read is an error, or gives a missing prediction.

        Example:
            >>> table = {"size": [1.0, 2.0, 3.0], "price": [2.5, 4.5, 6.5]}
            >>> model = ad.Sequential([ad.Input((1,)), ad.Dense(1)])
            >>> model.pipeline = ad.data.Pipeline([], target="price").fit(table)
            >>> model.predict_table(table, keep="size").collect().columns
            ['size', 'prediction']
        """
        return self._predict_table(x, keep, unreadable=unreadable)

    def _predict_table(self, x: DataSource, keep: str | Sequence[str], **options: Any) -> "pl.LazyFrame":
        require("polars", "predict_table")
        from adamas.inference.result_tables import prediction_table

        state, predict = self._usable_state(), self._predictor.pinned(None)
        return prediction_table(
            state.network, state.preprocessing, state.default_losses, predict, x, keep, **options
        )

    def step(
        self,
        x: Arrays,
        state: ArrayLike | None = None,
        *,
        out: Sequence[Any] | None = None,
        **unknown: object,
    ) -> tuple[Any, Array]:
        """Advance a sequence by one time. The model keeps nothing between calls.

        Args:
            x: The inputs at this time, with no time axis. With a pipeline, it may be a raw row such as
                `{"speed": 3.5}`, and the output is then in the target's units.
            state: What the last call returned. None, or zeros, begins a sequence.
            out: A pair of arrays to write the output and the next state in.

        Returns:
            The output at this time, and the state to pass with the next.

        Example:
            >>> model = ad.Sequential([ad.Input((None, 2)), ad.GRU(4)])
            >>> y, state = model.step(np.ones(2))
            >>> y, state = model.step(np.zeros(2), state)
        """
        if unknown:
            refuse_unknown("step", unknown, ["x", "state", "out"])
        return (self._one_step or self._compiled_one_step())(x, state, out)

    @strict
    def initial_state(self, rows: int | None = None, *, length: int = 1) -> Array:
        """Return the zeros that `step` begins with, for one row or for `rows`. This compiles the step.

        Attention's state grows with the sequence. It starts with room for at least `length` steps.
        """
        return self._compiled_one_step().initial_state(
            None if rows is None else whole_number("rows", rows, least=0), whole_number("length", length)
        )

    def _compiled_one_step(self) -> OneStep:
        self._one_step = self._one_step or OneStep(self._usable_state())
        return self._one_step

    @strict
    def jacobian(self, x: DataSource, *, columns: str | Sequence[str] | None = None) -> Any:
        """Return the derivative of each output by each input, for each row, as the model predicts.

        Args:
            x: Inputs of shape (rows, ...), or one row without that axis. With a pipeline, it may be a table
                or a raw row, and the derivatives are then in the units of the table's own columns.
            columns: For raw rows, the columns to differentiate by. The default is `jacobian_columns`.

        Returns:
            An array of shape (rows, *output shape, *input shape), without the rows if `x` had none. For
            several inputs it is a list, and for several outputs a list with such an entry for each.

        Example:
            >>> ad.Sequential([ad.Input((3,)), ad.Dense(2)]).jacobian(np.ones((5, 3))).shape
            (5, 2, 3)
        """
        return self._prepared_jacobian()(x, columns)

    def _prepared_jacobian(self) -> "Jacobian":
        if self._jacobian is None:
            from adamas.inference import jacobian  # Most programs need not wait for it to load.

            self._jacobian = jacobian.Jacobian(self._state)
        return self._jacobian

    @property
    def jacobian_columns(self) -> list[str] | None:
        """With a pipeline, the raw columns along the last axis of `jacobian`: all that have a derivative."""
        return None if self._state.preprocessing.record is None else self._prepared_jacobian().raw().names()

    @strict
    def gradients(
        self,
        x: Arrays,
        y: Arrays | None = None,
        *,
        loss: Losses | None = None,
        loss_weights: LossWeights | None = None,
        label_smoothing: float | None = None,
        sample_weight: Arrays | None = None,
        class_weight: ClassWeights | None = None,
        negative_weights: NegativeWeights = "signed",
    ) -> tuple[float, list[Array]]:
        """Return the loss of the rows as one training batch, and its gradient for each trainable weight.

        The arguments are `fit`'s. Nothing changes.

        Example:
            >>> model = ad.Sequential([ad.Input((3,)), ad.Dense(1)])
            >>> loss, (by_kernel, by_bias) = model.gradients(np.eye(3), np.ones(3), loss="mse")
        """
        state = self._state
        objective = choose_objective(
            state.network, state.default_losses, loss, (), loss_weights, label_smoothing
        )
        examples = check_batch(
            objective,
            state.preprocessing,
            x,
            y,
            sample_weight,
            class_weight=class_weight,
            negative_weights=negative_weights,
        )
        return loss_and_gradients(state, examples)

    @strict
    def profile(
        self,
        x: Arrays,
        y: Arrays | None = None,
        *,
        loss: Losses | None = None,
        optimizer: str | Optimizer | None = None,
        metrics: Metrics | None = None,
        batch_size: int = 32,
        steps: int = 10,
    ) -> profiling.Profile:
        """Time each kernel of a training step, or of a prediction if there is no `y`. Nothing changes.

        The arguments are `fit`'s, and the times are the mean of `steps` steps.

        Example:
            >>> print(ad.Sequential([ad.Input((3,)), ad.Dense(1)]).profile(np.eye(3)))
            kernel ...
        """
        state, steps = self._state, whole_number("steps", steps)
        if y is None:
            return profiling.profile_prediction(state, x, batch_size, steps)
        objective = choose_objective(state.network, state.default_losses, loss, metrics)
        examples = check_batch(objective, state.preprocessing, x, y)
        chosen = choose_optimizer(optimizer, state.optimizer)
        return profiling.profile_training(state, examples, chosen, batch_size, steps)

    @strict
    def plot_roc(
        self,
        x: DataSource,
        y: ArrayLike | None = None,
        path: FilePath | None = None,
        *,
        labels: Sequence[object] | None = None,
        sample_weight: ArrayLike | None = None,
        negative_weights: NegativeWeights = "signed",
        unreadable: Unreadable | None = None,
        output: str | None = None,
        overwrite: bool = False,
    ) -> "Figure":
        """Draw each class's ROC curve on these rows, and return the Matplotlib figure.

        Args:
            x: The inputs, or any other source, as for `evaluate`.
            y: The targets of one output.
            path: Where to save the figure. Without it, the figure is shown.
            labels: The classes' names, if not the model's own.
            sample_weight: As for `fit`.
            negative_weights: As for `fit`.
            unreadable: As for `fit`.
            output: Which output to draw, if there are several.
            overwrite: Whether to replace a file that is not such a picture.

        Example:
            >>> model = ad.Sequential([ad.Input((3,)), ad.Dense(2, "softmax")])
            >>> figure = model.plot_roc(np.eye(3), [0, 1, 1], "roc.svg")
        """
        rows = classifier_plots.LabelledRows(x, y, sample_weight, negative_weights, unreadable)
        classifier = as_classifier(self._usable_state())
        return classifier_plots.plot_roc(classifier, rows, path, labels, output, overwrite)

    @strict
    def plot_confusion(
        self,
        x: DataSource,
        y: ArrayLike | None = None,
        path: FilePath | None = None,
        *,
        labels: Sequence[object] | None = None,
        sample_weight: ArrayLike | None = None,
        negative_weights: NegativeWeights = "signed",
        unreadable: Unreadable | None = None,
        output: str | None = None,
        overwrite: bool = False,
    ) -> "Figure":
        """Draw the confusion matrix of these rows, and return the figure. The arguments are `plot_roc`'s.

        Example:
            >>> model = ad.Sequential([ad.Input((3,)), ad.Dense(2, "softmax")])
            >>> figure = model.plot_confusion(np.eye(3), [0, 1, 1], "confusion.svg")
        """
        rows = classifier_plots.LabelledRows(x, y, sample_weight, negative_weights, unreadable)
        classifier = as_classifier(self._usable_state())
        return classifier_plots.plot_confusion(classifier, rows, path, labels, output, overwrite)

    @property
    def pipeline(self) -> "Pipeline | None":
        """What turns raw rows into the model's inputs. A fit on a table or on its shards sets it."""
        return self._state.preprocessing.pipeline

    @pipeline.setter
    def pipeline(self, pipeline: "Pipeline | None") -> None:
        self._state.preprocessing = with_pipeline(self._state.network, self._state.preprocessing, pipeline)
        if pipeline is not None:
            mark_models_behind_pipelines(self._state)

    @property
    def labels(self) -> list[Any] | None:
        """The classes' names, in the order of the outputs."""
        labels = self._state.preprocessing.labels
        return None if labels is None else list(labels)

    @labels.setter
    def labels(self, labels: Iterable[Any] | None) -> None:
        self._state.preprocessing = with_labels(self._state.network, self._state.preprocessing, labels)

    @property
    def learning_rate(self) -> float | None:
        """The next step's rate, or None before any training. Setting it scales a schedule."""
        rates = self._state.learning_rates
        return rates[0].get() if rates else None

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self._state.set_learning_rate(rate)

    @property
    def name(self) -> str | None:
        """What the model is called as a layer of another. It is saved with the model."""
        return self._state.network.name

    @name.setter
    def name(self, name: str | None) -> None:
        check_name(name)
        with self._state.store.locked():
            self._state.network = replace(self._state.network, name=name)

    @property
    def layer_names(self) -> list[str]:
        """The layers' names, in the order of `summary`. A nested model's come after its own."""
        return self._state.network.layer_names

    @strict
    def freeze(self, layers: "Layers | None" = None, *, up_to: "LayerLike | None" = None) -> None:
        """Make training leave these layers alone, or all of them. They keep their optimizer state.

        Their weights are then frozen in every model that shares them.

        Args:
            layers: The name or the object of a layer or of a nested model, or a list of them.
            up_to: A layer to freeze together with all the layers that it depends on.

        Example:
            >>> model = ad.Sequential([ad.Input((3,)), ad.Dense(4, name="hidden"), ad.Dense(1)])
            >>> model.freeze("hidden")
            >>> [weight.trainable for weight in model.weights]
            [False, False, True, True]
        """
        by_name.set_frozen(self._state, layers, up_to, True)

    @strict
    def unfreeze(self, layers: "Layers | None" = None, *, up_to: "LayerLike | None" = None) -> None:
        """Undo `freeze`. Training a layer that has no optimizer state yet resets the optimizer."""
        by_name.set_frozen(self._state, layers, up_to, False)

    @strict
    def submodel(self, outputs: Layers, inputs: "Layers | None" = None) -> "Model":
        """Return a part of this model, which shares its weights.

        Args:
            outputs: The name or the object of the layer whose result the part gives, or a list of them.
            inputs: The layers whose results it takes, or the names of this model's inputs. By default it
                takes those of this model's inputs that it needs.

        Example:
            >>> model = ad.Sequential([ad.Input((6,)), ad.Dense(2, name="code"), ad.Dense(6, name="copy")])
            >>> encoder, decoder = model.submodel("code"), model.submodel("copy", inputs="code")
            >>> encoder.weights + decoder.weights == model.weights
            True
        """
        return self._derived(parts.submodel(self._usable_state(), outputs, inputs))

    @strict
    def with_head(
        self,
        layers: "Sequence[Layer | Model]",
        *,
        after: LayerLike,
        freeze: bool = False,
        seed: int | None = None,
    ) -> "Model":
        """Return a new model: a copy of this one's first layers, followed by new ones.

        Args:
            layers: The new layers, which are applied in turn.
            after: The name or the object of the last layer to copy.
            freeze: Whether the copied layers start frozen.
            seed: The new model's seed.

        Example:
            >>> base = ad.Sequential([ad.Input((3,)), ad.Dense(4, name="hidden"), ad.Dense(1)])
            >>> base.with_head([ad.Dense(2, "softmax")], after="hidden").predict(np.ones(3)).shape
            (2,)
        """
        freeze = flag("freeze", freeze)
        return self._derived(parts.with_head(self._usable_state(), after, layers, freeze, seed))

    def _derived(self, state: ModelState) -> "Model":
        return Model.__new__(Model)._set_state(state, self._device_choice or self.device)

    @property
    def weights(self) -> list[Weight]:
        """The model's `Weight` objects, in the order of `get_weights`. A shared one is listed once."""
        return list(self._state.visible_weights)

    @property
    def named_weights(self) -> dict[str, Weight]:
        """The same weights by their names, such as "dense/kernel"."""
        return by_name.named_weights(self._state)

    @property
    def losses(self) -> list[Any]:
        """In a traced function, the added losses of the model's latest call, and then its weights' penalties.

        Each is one number. `fit` and `evaluate` add them up by themselves, but a step of your own must.

        Example:
            >>> layer = ad.Dense(1, kernel_initializer=2.0, kernel_regularizer=ad.L2(0.25))
            >>> model = ad.Sequential([ad.Input((3,)), layer])
            >>> float(ad.jit(lambda x: model(x).mean() + sum(model.losses))(np.zeros((4, 3))))
            3.0
        """
        return model_losses(self._state)

    def get_weights(self) -> list[Array]:
        """Return copies of the weights, in Keras's order and layouts."""
        return self._state.get_weights()

    @strict
    def set_weights(self, weights: Sequence[ArrayLike] | Mapping[str, ArrayLike]) -> None:
        """Replace every weight, or those with the given names. If any array is wrong, none is replaced.

        Args:
            weights: An array for each weight, in the order of `get_weights`, or a dictionary of arrays with
                names from `named_weights`.

        Example:
            >>> model = ad.Sequential([ad.Input((1,)), ad.Dense(1)])
            >>> model.set_weights([[[2.0]], [5.0]])
            >>> model.set_weights({"dense/bias": [1.0]})
            >>> model.predict([3.0])
            array([7.], dtype=float32)
        """
        by_name.set_weights(self._state, weights)

    def count_params(self) -> int:
        """Return how many numbers the weights hold."""
        return self._state.network.parameter_count

    @strict
    def summary(self, *, print_fn: Callable[[str], object] | None = None) -> None:
        """Print each layer's output shape and number of parameters, or pass that text to `print_fn`."""
        (print_fn or print)(summary(self._state.network))

    @property
    def device(self) -> str:
        """The name of the device that holds the model."""
        return self._state.device.name

    @strict
    def to(self, device: str) -> Self:
        """Move the model, with its training state, to a device such as "cpu" or "cuda", and return it.

        The models that it has shared weights with move too.
        """
        target = open_device(device)
        with self._state.store.exclusive():
            self._state.move_to(target)
        return self._set_state(self._state, device)

    @strict
    def save(self, filepath: FilePath, *, overwrite: bool = False) -> None:
        """Write the model and its pipeline to one safetensors file. A failure leaves an earlier file intact.

        Args:
            filepath: Where to write it.
            overwrite: Whether to replace a file that is not an Adamas model.

        Example:
            >>> ad.Sequential([ad.Input((3,)), ad.Dense(1)]).save("model.safetensors")
        """
        state = self._usable_state()
        model_file.write(model_destination(filepath, flag("overwrite", overwrite)), state.contents())

    @strict
    def export(
        self,
        filepath: FilePath,
        *,
        preprocessing: bool = True,
        length: int | None = None,
        jacobian: bool = False,
        overwrite: bool = False,
    ) -> None:
        """Write the model as ONNX, or as C with its header.

        Args:
            filepath: Its suffix, .onnx or .c, chooses the format.
            preprocessing: Whether the pipeline goes with it, so that the file takes raw columns.
            length: The length to export a time axis of None with.
            jacobian: Whether the C file also gets a function that computes the Jacobian.
            overwrite: Whether to replace a file of another kind, or C that Adamas did not write.

        Example:
            >>> ad.Sequential([ad.Input((3,)), ad.Dense(1)]).export("model.c")
        """
        preprocessing, overwrite = flag("preprocessing", preprocessing), flag("overwrite", overwrite)
        contents, jacobian = self._usable_state().contents(), flag("jacobian", jacobian)
        foreign.write(filepath, contents, preprocessing, length, overwrite, with_jacobian=jacobian)

    def __getstate__(self) -> tuple[storage.PickledState, str]:
        return storage.PickledState.of(self._state), self._device_choice or self.device

    def __setstate__(self, pickled: tuple[storage.PickledState, str]) -> None:
        state, device = pickled
        self._set_state(state.on(open_device(device)), device)


def _strategy(distributed: bool, local_steps: int) -> Strategy:
    local_steps = whole_number("local_steps", local_steps)
    if flag("distributed", distributed or False):
        from adamas.distributed.strategy import strategy_for_ranks

        return strategy_for_ranks(local_steps)
    if local_steps > 1:
        raise AdamasError("local_steps is for ranks, and needs distributed=True.")
    return Strategy()


@final
@strict
class Sequential(Model):
    """A model whose layers are applied in turn.

    Args:
        layers: An `Input`, and then layers or models. A model may also come first, in place of the `Input`.
        seed: As for `Model`.
        device: As for `Model`.
        name: As for `Model`.

    Example:
        >>> ad.Sequential([ad.Input((4,)), ad.Dense(8, "relu"), ad.Dense(3, "softmax")]).count_params()
        67
    """

    def __init__(
        self,
        layers: Sequence[Value | Layer | Model],
        *,
        seed: int | None = None,
        device: str = "auto",
        name: str | None = None,
    ) -> None:
        self._initialize(stack(layers), seed, device, name)


@strict
def load(filepath: FilePath, device: str = "auto") -> Model:
    """Read a model. Nothing in the file is executed.

    Args:
        filepath: A file from `Model.save`, a checkpoint, or a .keras, .h5 or .onnx file.
        device: Where to put it, as for `Model`.

    Example:
        >>> ad.Sequential([ad.Input((3,)), ad.Dense(1)]).save("model.safetensors")
        >>> ad.load("model.safetensors").count_params()
        4
    """
    return Model.__new__(Model)._set_state(storage.load(filepath, open_device(device)), device)
