"""Everything that a model refers to: its network and weights, and what its last fit left for the next."""

import weakref
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any

from adamas.arguments import number
from adamas.data.preprocessing import Preprocessing
from adamas.devices.base import Array, Device, require_on_host
from adamas.devices.cache import building
from adamas.errors import AdamasError
from adamas.formats.buckets import FirstLengths
from adamas.formats.native.model_file import Contents
from adamas.graph.value import Value
from adamas.nn.constraints import as_function
from adamas.nn.network import Network
from adamas.nn.optimization.losses import LossSpec
from adamas.nn.optimization.optimizers import Optimizer
from adamas.nn.weight_store import WeightStore, owners_of
from adamas.nn.weights import Weight, weight_in
from adamas.tracing.random_keys import InferenceKeys, Purpose, RandomKeys
from adamas.tracing.recompiling import ShapeCounter
from adamas.tracing.step import CompiledStep, ProgramCache, RecentItems
from adamas.training.checkpoints.overwriting import FileVersion
from adamas.training.metrics.totals import Totals
from adamas.training.optimizer_state import LearningRate, OptimizerState
from adamas.training.own_step.variables import StepVariables
from adamas.training.provenance import Provenance
from adamas.training.update.moments import copies_of_weights, weights_with_state

_MAX_CACHED_STEPS = 20  # Enough for the buckets of both `predict` and `evaluate`.


@dataclass(frozen=True)
class EpochProgress:
    """The progress of the current epoch, or of one that was interrupted."""

    epoch: int = 0
    rows_done: int = 0
    totals: Totals = field(default_factory=Totals)
    """The losses and metrics of those rows."""
    layout: str = ""
    """A digest of what a later fit must have in common with that epoch to finish it."""


@dataclass(frozen=True)
class TrainingState:
    """A host copy of all that training needs, beside the weights, to go on exactly."""

    optimizer: Optimizer | None
    moments: Mapping[int, Sequence[Array]]
    """Each weight's moments, by the weight's index in the network."""
    step: int
    optimizer_step: int
    rate_scale: float
    progress: EpochProgress


class ModelState:
    """The mutable state of a `Model`. Its fields change together under `store.locked()`."""

    def __init__(
        self,
        network: Network,
        seed: int,
        device: Device,
        arrays: Iterable[Array],
        shared: Mapping[int, Weight] = MappingProxyType({}),
    ) -> None:
        """`shared` are the weights that exist already, by their places, and `arrays` the others' values.

        Those are read only once there is known to be room for them.
        """
        self._hold(network, device, arrays, shared)
        self.layers: Sequence[tuple[Any, str]] = ()
        """The layer objects and models that it was built from, with their names. A loaded model has none."""
        self.layer_calls: tuple[list[Value], list[Value]] | None = None
        """The inputs and outputs that it was built from, with the calls of those layers between them."""
        self.provenance = Provenance(self.visible_weights)
        self._was_frozen_by_another = False
        self._mark_frozen({self.weight_of[spec.value]: True for spec in network.frozen_weights})
        self._follow_frozen(set(shared.values()))

        self.random_keys = RandomKeys(seed, Purpose.TRAINING)
        """Its count is the number of training steps so far."""
        self.inference_keys = InferenceKeys(self.random_keys)
        # The shapes keep two models with one seed, such as an actor and a critic, from drawing alike.
        shapes = (length for weight in self.weights for length in weight.shape)
        self.provenance.function_keys = RandomKeys(seed, Purpose.MODELS_FUNCTIONS, *shapes)
        self.progress = EpochProgress()
        self.optimizer_state: OptimizerState | None = None
        """The state of the last fit or trainer. The next continues from it if its optimizer is equal."""
        self.step_variables = StepVariables()
        """During a fit with a user's step, the other weights and the trainers that it uses."""
        self.default_losses: tuple[LossSpec, ...] = ()
        """The last fit's losses and metrics, which later calls default to."""
        self.preprocessing = Preprocessing()
        self.own_files: set[FileVersion | None] = set()
        """The checkpoints and best models that this model was loaded from or has written."""
        self.programs: ProgramCache = weakref.WeakValueDictionary()
        """The programs that any step uses, so a new optimizer with the same formula compiles nothing."""
        self.compiled_steps: RecentItems[CompiledStep] = RecentItems(_MAX_CACHED_STEPS)
        """The steps that need no optimizer, such as those of `predict` and `evaluate`."""
        self.first_lengths = FirstLengths()
        self.step_shapes = ShapeCounter()
        """The shapes of the rows that a user's steps have been compiled for."""
        self.store.owners.add(self)

    def _hold(
        self, network: Network, device: Device, arrays: Iterable[Array], shared: Mapping[int, Weight]
    ) -> None:
        """Take a network, and make those of its weights that are not `shared`."""
        self.network = network
        count = sum(spec.value.size for place, spec in enumerate(network.weights) if place not in shared)
        self.require_memory("Holding", device, on_device=1, on_host=1, count=count if shared else None)
        self.store = joined_store(shared.values()) if shared else WeightStore(device)
        remaining = iter(arrays)
        self.weights = [
            shared[place]
            if place in shared
            else weight_in(self.store, spec.name, spec.value.shape, spec.role, next(remaining))
            for place, spec in enumerate(network.weights)
        ]
        """All of the network's weights, with those that `get_weights` leaves out."""
        self.index_of = {weight: index for index, weight in enumerate(self.weights)}
        self.weight_of = dict(zip((spec.value for spec in network.weights), self.weights, strict=True))
        """The weight behind each parameter of the network's graph."""
        self.visible_weights = [self.weight_of[spec.value] for spec in network.visible]
        for spec in network.weights:
            self.weight_of[spec.value].constraint = as_function(spec.constraint)
        for norm in network.batch_norms:
            mean, variance, mass = (self.weight_of[value] for value in norm.inputs[3:6])
            mean.mass = variance.mass = mass

    @property
    def device(self) -> Device:
        return self.store.device

    @property
    def seed(self) -> int:
        return self.random_keys.seed

    @property
    def step(self) -> int:
        """How many steps the model has been trained for."""
        return self.random_keys.count

    @property
    def is_trained(self) -> bool:
        return bool(self.step) or self.provenance.is_pretrained

    @property
    def optimizer(self) -> Optimizer | None:
        return self.optimizer_state.optimizer if self.optimizer_state else None

    @property
    def trainable_weights(self) -> list[Weight]:
        return [weight for weight in self.weights if weight.trainable]

    @property
    def fitted_preprocessing(self) -> Preprocessing | None:
        """The preprocessing that its first layers were trained behind, here or in another model."""
        own, base = self.preprocessing, self.provenance.base_preprocessing
        return own if own.has_target or (own.record and not base) else base

    def require_memory(
        self, purpose: str, device: Device, *, on_device: int, on_host: int, count: int | None = None
    ) -> None:
        """Refuse unless this many more copies of the weights, or of `count` numbers, fit where they go."""
        count = self.network.parameter_count if count is None else count
        message = f"{purpose} this network's {count:,} parameters", "Make it smaller."
        require_on_host(4 * count * (on_host + (on_device if device.name == "cpu" else 0)), *message)
        device.require(4 * count * on_device, *message)

    def compiled(
        self, key: Hashable, build: Callable[[], CompiledStep], cache: RecentItems[CompiledStep] | None = None
    ) -> CompiledStep:
        """Return the step that was built for `key`, or build it if there is none or it is out of date."""
        cache = self.compiled_steps if cache is None else cache
        step = cache.get(key)
        if step is None or not step.is_current:
            with building:
                step = cache[key] = build()
        return step

    def check_trainable(self) -> None:
        """Refuse to train a model whose weights may all have been frozen for another model's sake."""
        if not self.trainable_weights and (self._was_frozen_by_another or len(owners_of(self.weights)) > 1):
            raise AdamasError(
                "This model's weights are all frozen, as they are in every model that shares them, so "
                "training would change nothing. Unfreeze them first, or leave them unfrozen, and train only "
                "some of the other model's weights with adamas.Trainer."
            )

    def optimizer_state_for(self, optimizer: Optimizer) -> OptimizerState:
        """Return the state that training with this optimizer starts from. The model does not adopt it."""
        is_new = optimizer != self.optimizer
        copies, weights = copies_of_weights(optimizer), weights_with_state(self.weights)
        # A snapshot keeps the weights and the moments on the host.
        self.require_memory("Training", self.device, on_device=copies * is_new, on_host=1 + copies)
        if is_new or self.optimizer_state is None:
            return OptimizerState(optimizer, weights, self.device)
        return self.optimizer_state.covering(weights)

    @property
    def learning_rates(self) -> list[LearningRate]:
        """The rate of the model's optimizer, or in a fit with a user's step, those of all its trainers."""
        own = [self.optimizer_state] if self.optimizer_state else []
        return [each.learning_rate for each in self.step_variables.optimizer_states or own]

    def set_learning_rate(self, given: object) -> None:
        """Set the first of `learning_rates`, and change the others in proportion."""
        rate = number("learning_rate", given, 0)
        with self.store.exclusive(reentrant=True), self.store.locked():
            if not self.learning_rates:
                raise AdamasError(f"This model has no optimizer yet. Give fit one, such as Adam({rate}).")
            first, *others = self.learning_rates
            before = first.scale
            first.set(rate)
            for other in others:
                other.scale = other.scale * first.scale / before if before else first.scale
            self.store.renew_version()  # A trainer then takes a new snapshot, which has this rate.

    def set_frozen(self, layers: frozenset[str]) -> None:
        """Freeze exactly these layers. Their weights are then frozen in every model that shares them."""
        before = self.network.frozen_weights
        if layers != self.network.frozen:
            self.network = replace(self.network, frozen=layers)
            after = self.network.frozen_weights
            self._mark_frozen({self.weight_of[spec.value]: spec in after for spec in before ^ after})

    def _mark_frozen(self, changes: Mapping[Weight, bool]) -> None:
        changes = {
            weight: is_frozen for weight, is_frozen in changes.items() if weight.is_frozen != is_frozen
        }
        for weight, is_frozen in changes.items():
            weight.is_frozen = is_frozen
        for owner in owners_of(changes):
            self.store.revision += 1
            if owner is not self:
                owner._follow_frozen(changes)
            owner._was_frozen_by_another = owner is not self

    def _follow_frozen(self, changed: Collection[Weight]) -> None:
        """Count each layer that has one of these weights as frozen, if all of its weights are."""
        frozen = set(self.network.frozen)
        for layer in self.network.layers:
            weights = [self.weight_of[spec.value] for spec in layer.weights]
            if any(weight in changed for weight in weights):
                is_frozen = all(weight.is_frozen for weight in weights)
                (frozen.add if is_frozen else frozen.discard)(layer.name)
        if frozen != self.network.frozen:
            self.network = replace(self.network, frozen=frozenset(frozen))

    def replace_network(self, network: Network) -> None:
        """Compute with another graph on the same weights."""
        self.network = network
        for spec in network.weights:
            self.weight_of[spec.value].constraint = as_function(spec.constraint)
        self.move_to(self.device)  # What was compiled on the old store is then out of date.

    def replace_network_and_weights(self, network: Network, arrays: Iterable[Array]) -> Callable[[], None]:
        """Take a graph with other weights, and return a function that undoes this. None may be shared."""
        self.move_to(self.device)  # What was compiled on the old weights is then out of date.
        before = vars(self).copy()
        self._hold(network, self.device, arrays, {})
        self.use_store(self.store)
        self._mark_frozen({self.weight_of[spec.value]: True for spec in network.frozen_weights})
        self.optimizer_state = None

        def undo() -> None:
            vars(self).update(before)
            self.compiled_steps.clear()

        return undo

    def move_to(self, device: Device, arrays: Mapping[Weight, Array] | None = None) -> None:
        """Move the weights and the moments, with those of every model in the same store.

        If the present device cannot be read, pass their contents, and no other model's own weights move.
        """
        store = self.store
        with store.locked(), building:
            if arrays is None:
                self.require_memory("Holding", device, on_device=1, on_host=1, count=store.size)
            owners = [self] if arrays else list(store.owners)
            for owner in owners:
                if owner.optimizer_state:
                    owner.optimizer_state.move_to(device, arrays)
            successor = store.moved_to(device, arrays)
            for owner in owners:
                owner.use_store(successor)

    def use_store(self, store: WeightStore) -> None:
        """Follow the weights to this store."""
        self.store = store
        store.owners.add(self)
        self.compiled_steps.clear()

    def read_weights(self) -> list[Array]:
        """Return host copies of all the weights, with those that `get_weights` leaves out."""
        return self.store.read(self.weights)

    def contents(self) -> Contents:
        """Return what a model file holds, with a host copy of the weights."""
        with self.store.locked():
            return Contents(
                self.network, self.read_weights(), self.seed, self.default_losses, self.preprocessing
            )

    def training_state(self) -> TrainingState:
        """Return a host copy of the optimizer's state and the progress."""
        with self.store.locked():
            if self.optimizer_state is None:
                return TrainingState(None, {}, self.step, 0, 1.0, self.progress)
            moments = {self.index_of[w]: arrays for w, arrays in self.optimizer_state.read().items()}
            rate = self.optimizer_state.learning_rate
            return TrainingState(self.optimizer, moments, self.step, rate.count, rate.scale, self.progress)

    def load_training_state(self, saved: TrainingState) -> None:
        """Load what `training_state` returned. If the model has an optimizer, it must be the saved one."""
        self.random_keys.count = saved.step
        self.progress = saved.progress
        if saved.optimizer:
            self.optimizer_state = self.optimizer_state or OptimizerState(saved.optimizer, [], self.device)
            moments = {self.weights[index]: arrays for index, arrays in saved.moments.items()}
            self.optimizer_state.load(moments, saved.optimizer_step, saved.rate_scale)

    def get_weights(self) -> list[Array]:
        return self.store.read(self.visible_weights)


def joined_store(weights: Iterable[Weight]) -> WeightStore:
    """Bring these weights, which are on one device, and the models that have them, into one store."""
    stores = list(dict.fromkeys(weight.store for weight in weights))
    largest = max(stores, key=lambda store: store.size) if len(stores) > 1 else stores[0]
    others = [store for store in stores if store is not largest]
    with ExitStack() as locks:
        for store in others:
            locks.enter_context(store.exclusive())
        for store in sorted(stores, key=lambda store: store.serial) if others else ():
            locks.enter_context(store.locked())
        for store in others:
            with building:
                store.hand_over(largest)
                for owner in store.owners:
                    owner.use_store(largest)
    return largest
