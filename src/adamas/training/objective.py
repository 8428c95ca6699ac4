"""Choosing each output's loss and metrics, from a call's arguments and from the targets that its data has."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, Literal

from adamas.arguments import number
from adamas.errors import AdamasError
from adamas.graph.value import ROWS, as_float, parameter
from adamas.graph.walk import topological
from adamas.nn import probabilities
from adamas.nn.network import Network, Port
from adamas.nn.optimization import losses, metrics
from adamas.nn.optimization.losses import DEFAULT_LOSSES, NO_LOSS, LossSpec
from adamas.training.inputs.ports import per_port, port_title
from adamas.training.inputs.spec import InputSpec, target_name, unpacked
from adamas.training.losses.heads import Head, TargetUnits, make_head
from adamas.training.losses.scores import HeadScores, Scores, joined
from adamas.training.losses.user_scores import Targets

Use = Literal["training", "scoring", "resuming"]


class Objective:
    """The losses and metrics of all of a network's outputs.

    Attributes:
        unsized: The model's own network, where `network` is its copy for sequences of one length.
        units: If given, the metrics that compare numbers are in the target's units. The loss is not.
        with_targets: The numbers of the outputs that have targets, or None until data has been seen.
        names: The keys of all results: `loss_names`, and then the keys of `metrics`.
        mean_names: The keys of the results that are means over rows, in the order of `Scores`.
        output_of: The number of the output that each result belongs to. The total loss has none.
    """

    def __init__(
        self,
        network: Network,
        loss_specs: Sequence[LossSpec],
        unsized: Network | None = None,
        units: TargetUnits | None = None,
        with_targets: tuple[int, ...] | None = None,
    ) -> None:
        self.network, self.unsized = network, unsized or network
        self.loss_specs, self.units, self.with_targets = tuple(loss_specs), units, with_targets
        self._by_targets: dict[tuple[bool, ...], Objective] = {}
        has_several = len(loss_specs) > 1
        self.heads: list[Head] = []
        for port, loss_spec in zip(network.outputs, loss_specs, strict=True):
            with _naming_output(port, has_several):
                self.heads.append(make_head(port, loss_spec, f"{port.name}_" if has_several else ""))
        if units and units.factor is None:
            self.heads = [replace(head, metrics=metrics.on_host(head.metrics)) for head in self.heads]
        self.metrics = {name: metric for head in self.heads for name, metric in head.metrics.items()}
        numbered = list(enumerate(self.heads))
        own_losses = {f"{head.port.name}_loss": n for n, head in numbered if has_several and head.has_loss}
        self.output_of = own_losses | {name: n for n, head in numbered for name in head.metrics}
        self.loss_names: tuple[str, ...] = ("loss", *own_losses)
        self.mean_names = (*self.loss_names, *(name for name, m in self.metrics.items() if m.is_mean))
        self.names = (*self.loss_names, *(name for head in self.heads for name in head.metrics))
        keys = Counter([*self.names, *(f"val_{name}" for name in self.names)])
        if repeated := [key for key, count in keys.items() if count > 1]:
            raise AdamasError(
                f"Two results would both be called {repeated[0]!r}. Give an output or a metric another name."
            )

    @property
    def functions(self) -> list[Any]:
        """The losses and metrics that are a user's functions."""
        return [function for loss_spec in self.loss_specs for function in loss_spec.functions]

    @property
    def needs_targets(self) -> bool:
        """Whether data without any `y` must be refused."""
        required = [head for head in self.heads if not head.loss_spec.is_optional]
        return bool(self.with_targets) or any(head.needs_targets for head in required)

    def for_network(self, network: Network) -> "Objective":
        """Return the same losses and metrics for a copy of the network with other lengths."""
        if network is self.network:
            return self
        return Objective(network, self.loss_specs, self.unsized, self.units, self.with_targets)

    def given_targets(self, are_present: tuple[bool, ...]) -> "Objective":
        """Return the objective for data that has targets for these outputs. The first data settles that."""
        if are_present not in self._by_targets:
            self._by_targets[are_present] = self._given_targets(are_present)
        return self._by_targets[are_present]

    def _given_targets(self, are_present: tuple[bool, ...]) -> "Objective":
        objective, ports = self, self.network.outputs
        if self.with_targets is None:
            loss_specs = list(map(self._settled, self.heads, are_present))
            read = tuple(n for n, head in enumerate(self.heads) if head.reads_targets and are_present[n])
            objective = Objective(self.network, loss_specs, self.unsized, self.units, read)
        for n, (head, is_present) in enumerate(zip(objective.heads, are_present, strict=True)):
            if not is_present and (head.needs_targets or n in (objective.with_targets or ())):
                raise AdamasError(
                    f"{port_title('y', head.port, ports)} is missing, but a loss or a metric reads it."
                )
        if not self.network.added_losses and not any(head.has_loss for head in objective.heads):
            raise AdamasError(
                'There is no loss. Give an output one, such as loss="mse", and its targets, or call '
                "scope.add_loss in a layer."
            )
        return objective

    def _settled(self, head: Head, has_targets: bool) -> LossSpec:
        spec = head.loss_spec
        if spec.is_optional and has_targets and not head.has_loss and not head.metrics:
            raise _no_loss_error(head.port, len(self.heads) > 1, ' To ignore the targets, use "none".')
        if spec.is_optional and not has_targets and not callable(spec.loss):
            # Among several outputs it stays optional, so that a later fit does not ignore its targets.
            return LossSpec(NO_LOSS, metrics=spec.metrics, is_optional=len(self.heads) > 1)
        return replace(spec, is_optional=False)

    def check(self, *, trains: bool) -> None:
        """Raise for a loss that cannot be meant for its output, such as a cross-entropy of a ReLU."""
        for head in self.heads:
            with _naming_output(head.port, len(self.heads) > 1):
                head.loss.check(head.output.value)
                if trains and head.has_loss and head.loss_spec.weight:
                    self._refuse_repeated_activation(head)

    def _refuse_repeated_activation(self, head: Head) -> None:
        scored = head.port.value
        if callable(head.loss_spec.loss):
            with suppress(AdamasError):  # Its mistakes are reported once the targets' shape is known.
                scored = head.row_losses(parameter("targets", scored.shape), rows=2)
        trained = {weight.value for weight in self.network.trained}
        if op := probabilities.repeated_activation(head.output.value, scored, trained):
            raise AdamasError(
                f"This would train through a {op} of a {op}: the outer one gets probabilities in place of "
                "logits, so its results stay in a narrow range. Remove one of the two activations."
            )

    def scores(self, spec: InputSpec, rows: int, *, weighted: bool = True) -> Scores:
        """Build the losses and metrics of a batch of `rows` rows, from inputs and targets of this spec."""
        assert self.with_targets is not None
        targets: dict[int, Targets] = {}
        outputs, fields = [], dict(spec.fields)
        for place, (n, (shape, dtype)) in enumerate(zip(self.with_targets, spec.targets, strict=True)):
            y = parameter(target_name(place), (ROWS, *shape), dtype)
            y = y if losses.is_labels(y) else as_float(y)
            targets[n] = unpacked(y, fields[place]) if place in fields else y
        for n, head in enumerate(self.heads):
            with _naming_output(head.port, len(self.heads) > 1):
                outputs.append(HeadScores.of(head, targets.get(n), spec, rows, self.units))
        return joined(self.network, outputs, spec, rows, weighted)


@contextmanager
def _naming_output(port: Port, has_several: bool) -> Iterator[None]:
    try:
        yield
    except AdamasError as error:
        if not has_several:
            raise
        raise AdamasError(f"For the output {port.name!r}: {error}") from None


class MissingLossError(AdamasError):
    """An output needs a loss, and none was given or implied."""


def choose_objective(
    network: Network,
    default_losses: Sequence[LossSpec],
    loss: object = None,
    metrics: object = None,
    loss_weights: object = None,
    label_smoothing: object = None,
    *,
    use: Use = "training",
) -> Objective:
    """Make an objective from the arguments of `fit` or `evaluate`.

    An argument of None is taken from `default_losses`, but a new loss inherits no weight and no smoothing.
    A fit that resumes goes on with the losses that it was started with, so those are not checked again.
    """
    ports = network.outputs
    weights = None if loss_weights is None else per_port("loss_weights", loss_weights, ports, may_omit=True)
    smoothing = None if label_smoothing is None else number("label_smoothing", label_smoothing, 0, 1)
    loss_specs = []
    for place, spec in enumerate(_choose_losses(network, default_losses, loss)):
        if metrics is not None:
            spec = replace(spec, metrics=_metrics_per_output(metrics, ports)[place])
        if smoothing is not None and spec.loss in DEFAULT_LOSSES.values():
            spec = replace(spec, label_smoothing=smoothing)
        weight = spec.weight if weights is None else weights[place]
        loss_specs.append(replace(spec, weight=number("A loss weight", 1 if weight is None else weight, 0)))
    if smoothing and not any(spec.label_smoothing for spec in loss_specs):
        raise AdamasError('label_smoothing needs loss="cross_entropy" or "binary_cross_entropy".')

    objective = Objective(network, loss_specs)
    if use != "resuming":
        objective.check(trains=use == "training")
    return objective


def _choose_losses(network: Network, defaults: Sequence[LossSpec], loss: Any) -> Iterator[LossSpec]:
    """Yield each output's loss: the one given, the last fit's, the one that its activation implies, or none.

    One that was not given is optional, if there is some other loss to train on.
    """
    ports, is_per_output = network.outputs, isinstance(loss, list | tuple | Mapping)
    given_losses = per_port("loss", loss, ports, may_omit=True) if is_per_output else [loss] * len(ports)
    had_no_loss = bool(defaults) and all(default.loss == NO_LOSS for default in defaults)
    for place, (port, given) in enumerate(zip(ports, given_losses, strict=True)):
        default = defaults[place] if defaults else None
        if given is not None:
            chosen = given if callable(given) else losses.resolve(given).name
            yield LossSpec(chosen, metrics=default.metrics if default else ())
        elif default and not had_no_loss:
            yield replace(
                default, is_optional=default.is_optional or (is_per_output and default.loss != NO_LOSS)
            )
        else:
            implied = DEFAULT_LOSSES.get(probabilities.final_activation(port.value) or "")
            is_optional = is_per_output or had_no_loss or _has_own_objective(network, bool(implied))
            if not implied and not is_optional:
                hint = ' To train on its added losses alone, use "none".' if network.added_losses else ""
                raise _no_loss_error(port, len(ports) > 1, hint)
            # Where the user wrote None, and nothing is implied, there is no loss even if there are targets.
            is_declined = (
                is_per_output and not implied and (not isinstance(loss, Mapping) or port.name in loss)
            )
            kept = default.metrics if default else ()
            yield LossSpec(implied or NO_LOSS, metrics=kept, is_optional=is_optional and not is_declined)


def _has_own_objective(network: Network, is_classifier: bool) -> bool:
    """Return whether data without `y` can be meant. In a classifier, `add_loss` must train every weight."""
    own = [loss for layer in network.layers if layer.calls_add_loss for loss in layer.losses]
    unreached = {weight.value for weight in network.trained}.difference(topological(own))
    return bool(own) and not (is_classifier and unreached)


def _no_loss_error(port: Port, has_several: bool, hint: str = "") -> AdamasError:
    which = f" for the output {port.name!r}" if has_several else ""
    return MissingLossError(
        f'Say which loss to use{which}, such as loss="mse", or loss="cross_entropy" for logits.{hint}'
    )


def _metrics_per_output(given: object, ports: Sequence[Port]) -> list[tuple[Any, ...]]:
    """Return each output's metrics, as names and functions.

    As in Keras, a list for several outputs has an entry for each, but a list of one metric serves them all.
    """

    def checked(entries: object) -> tuple[Any, ...]:
        return tuple(metric.function or name for name, metric in metrics.resolve(entries).items())

    if isinstance(given, list | tuple):
        is_flat = not any(isinstance(entry, list | tuple) for entry in given)
        is_for_all = is_flat and (len(ports) == 1 or len(given) < 2)
    else:
        is_for_all = not isinstance(given, Mapping)
    if is_for_all:
        return [checked(given)] * len(ports)
    entries = per_port("metrics", given, ports, may_omit=True)
    lists = [[entry] if isinstance(entry, str) or callable(entry) else entry for entry in entries]
    return [() if each is None else checked(each) for each in lists]
