"""An optimizer's moments and step count for some weights, and tracing its update."""

import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from adamas.devices.base import Array, Device
from adamas.errors import AdamasError
from adamas.graph import ops
from adamas.graph.value import Shape, Value
from adamas.nn.optimization.optimizers import Optimizer
from adamas.nn.weight_store import WeightStore
from adamas.nn.weights import Weight, weight_in
from adamas.tracing.counters import StepCounter
from adamas.tracing.step import CompiledStep, RecentItems
from adamas.tracing.trace import Trace
from adamas.training.divergence import require_finite_constraint, require_sane_rate
from adamas.training.update import averaging
from adamas.training.update.accumulation import accumulate, if_due
from adamas.training.update.gradients import Gradient, as_dense
from adamas.training.update.moments import Moment, Moments, moment_shapes

_MAX_CACHED_STEPS = 16
_MAX_FLOAT32 = 3.4e38


class LearningRate(StepCounter):
    """Counts an optimizer's steps, and gives each one's learning rate and weight decay.

    A step is one batch. With gradient accumulation, a group of steps makes one update, at one rate. Two more
    scalars then say whether a step ends its group, and whether the average overwrites the weights.
    """

    def __init__(self, state: "OptimizerState") -> None:
        self.state = weakref.ref(state)
        """The state that it belongs to, which a trace finds through its counters."""
        optimizer = self._optimizer = state.optimizer
        self._scale = 1.0
        self.group_size = optimizer.gradient_accumulation_steps or 1
        super().__init__(("float32",) * (4 if self.group_size > 1 or optimizer.use_ema else 2))

    @property
    def scale(self) -> float:
        """The factor on the scheduled rate. It is 1 until a callback or the user sets the rate."""
        return self._scale

    @scale.setter
    def scale(self, scale: float) -> None:
        self._scale = scale
        self.forget_ahead()

    def compute(self, steps: range) -> list[Array]:
        optimizer = self._optimizer
        updates, places = np.divmod(np.arange(steps.start, steps.stop, dtype=np.int64), self.group_size)
        with np.errstate(over="ignore", invalid="ignore"):
            rates = optimizer.learning_rates(updates) * self.scale
            scalars = [optimizer.corrected(rates, updates), rates * (optimizer.weight_decay or 0)]
            if len(self.dtypes) > len(scalars):
                ends_group, period = places == self.group_size - 1, optimizer.ema_overwrite_frequency or 1
                scalars += [ends_group, ends_group & ((updates + 1) % period == 0)]
            return [array.astype(np.float32) for array in scalars]

    def get(self) -> float:
        """Return the rate of the next step."""
        return self._scheduled() * self.scale

    def set(self, rate: float) -> None:
        """Scale the schedule so that the next step has this rate."""
        scheduled = self._scheduled()
        if not scheduled or not rate / scheduled < _MAX_FLOAT32:
            raise AdamasError(
                f"The optimizer's own learning rate is {scheduled:g} at this step, "
                f"and cannot be scaled to {rate:g}. Give it a larger one."
            )
        self.scale = rate / scheduled

    def _scheduled(self) -> float:
        return float(self._optimizer.learning_rates(np.array([self.count // self.group_size]))[0])


class OptimizerState:
    """What an optimizer remembers between steps. The moments are weights too, which a step assigns to."""

    def __init__(self, optimizer: Optimizer, weights: Iterable[Weight], device: Device) -> None:
        self.optimizer = optimizer
        self.learning_rate = LearningRate(self)
        self.store = WeightStore(device, needs_locks=False)
        self.moments: dict[Weight, list[Weight]] = {}
        self.compiled_steps: RecentItems[CompiledStep] = RecentItems(_MAX_CACHED_STEPS)
        """The compiled training steps that use these moments, and so are freed with them."""
        self.is_partial = False
        """Whether this rank's moments are up to date only for its own strip of each sharded matrix."""
        self.shows_average = False
        """Whether the weights hold their averages, while their trained values are set aside."""
        self._helper_steps: RecentItems[CompiledStep] = RecentItems(_MAX_CACHED_STEPS)
        self.keep_moments_of(weights)

    def keep_moments_of(self, weights: Iterable[Weight]) -> None:
        """Keep moments for exactly these weights. New ones start at zero."""
        kept = filter(self.shapes_for, weights)
        self.moments = {weight: self.moments.get(weight) or self._zeros_for(weight) for weight in kept}
        self._helper_steps.clear()

    def shapes_for(self, weight: Weight) -> dict[int | Moment, Shape]:
        """Return the shapes of a weight's moments, in order."""
        is_statistic = weight.mass is not None
        return moment_shapes(
            self.optimizer, weight.shape, is_sparse=weight.is_sparse, is_statistic=is_statistic
        )

    def _zeros_for(self, weight: Weight) -> list[Weight]:
        shapes = enumerate(self.shapes_for(weight).values())
        return [weight_in(self.store, f"moment {place} of {weight.name}", shape) for place, shape in shapes]

    def _moments_of(self, weight: Weight) -> Moments:
        return dict(zip(self.shapes_for(weight), self.moments.get(weight, ()), strict=True))

    def covering(self, weights: Sequence[Weight]) -> "OptimizerState":
        """Return this state if it has moments for all these weights, and otherwise a fresh one that does.

        A fresh state resets every moment, since bias correction uses one step count for all of them.
        """
        if all(weight in self.moments or not self.shapes_for(weight) for weight in weights):
            return self
        return OptimizerState(self.optimizer, dict.fromkeys([*weights, *self.moments]), self.store.device)

    def update(self, trace: Trace, gradients: Mapping[Weight, Gradient], rows: Value | int = 1) -> None:
        """Trace one step of the optimizer, which assigns to each of these weights and to its moments.

        The gradients are a mean over `rows` rows, which gives them their share in a group of batches.
        """
        optimizer = self.optimizer
        rate, decay, *flags = trace.tick(self.learning_rate)
        require_sane_rate(trace, rate, decay)
        ends_group = flags[0] > 0 if optimizer.gradient_accumulation_steps else None
        # Sums, averages and constraints involve all of a sparse table, and not only this batch's entries.
        gradients = {w: as_dense(g) if flags or w.constraint else g for w, g in gradients.items()}
        due: dict[Weight, Value] = {}
        if ends_group is not None:
            for weight in (weight for weight in self.moments if weight.trainable):
                moments, batch = self._moments_of(weight), gradients.get(weight)
                gradients[weight], due[weight] = accumulate(trace, moments, batch, rows, ends_group)

        clipped = optimizer.clipped([(each.totals, each.square_sum) for each in gradients.values()])
        for (weight, gradient), totals in zip(gradients.items(), clipped, strict=True):
            arrays, is_due = [weight, *self.moments.get(weight, ())[: optimizer.moments]], due.get(weight)
            old = [gradient.read(trace.read(array)) for array in arrays]
            parts = optimizer.update(optimizer.decayed(weight.name, old[0], decay), totals, old[1:], rate)
            new = [gradient.written(trace.read(a), part) for a, part in zip(arrays, parts, strict=True)]
            if weight.constraint:
                new[0] = weight.constraint(new[0])
                require_finite_constraint(trace, weight, if_due(is_due, new[0], old[0]))
            for array, after, before in zip(arrays, new, old, strict=True):
                trace.assign(array, if_due(is_due, after, before))

        for weight, moments in self._averaged().items():
            value, part = trace.read(weight), gradients.get(weight)
            average = averaging.update(trace, moments, value, part, optimizer.ema_momentum, ends_group)
            if optimizer.ema_overwrite_frequency and weight.trainable:
                trace.assign(weight, ops.where(flags[1] > 0, average, value))

    def _averaged(self) -> dict[Weight, Moments]:
        """Return the moments of each weight that has an average and is not frozen."""
        weights = self.moments if self.optimizer.use_ema else ()
        return {weight: self._moments_of(weight) for weight in weights if not weight.is_frozen}

    def finish_group(self, *, is_checked: bool = False) -> None:
        """Update the weights from the batches that have accumulated, however few, and start a new group."""
        counter, count = self.learning_rate, self.learning_rate.count
        if missing := -count % counter.group_size:
            if self.shows_average:
                self.resume_training()
            counter.count += missing - 1  # A step with no rows then ends the group.
            try:
                self._run("finish group", lambda trace: self.update(trace, {}, 0), is_checked=is_checked)
            finally:
                if counter.count != count + missing:
                    counter.count = count

    def show_average(self) -> None:
        """Put each weight's average in its place, if the optimizer keeps averages."""

        def show(trace: Trace) -> None:
            for weight, moments in self._averaged().items():
                averaging.show(trace, weight, moments)

        if self.optimizer.use_ema:
            self.shows_average = True
            self._run("show average", show)

    def resume_training(self) -> None:
        """Undo `show_average`. A frozen weight keeps its value, and starts a new average if it thaws."""

        def restore(trace: Trace) -> None:
            for weight in self.moments:
                change = averaging.forget if weight.is_frozen else averaging.restore_trained
                change(trace, weight, self._moments_of(weight))

        if self.optimizer.use_ema:
            self._run("resume training", restore)
            self.shows_average = False

    @contextmanager
    def showing_average(self) -> Iterator[None]:
        """Show the average in this block, and afterwards only if it was shown before."""
        was_shown = self.shows_average
        try:
            self.show_average()
            yield
        finally:
            if not was_shown:
                self.resume_training()

    def _run(self, name: str, record: Callable[[Trace], None], *, is_checked: bool = False) -> None:
        """Run a step that needs no data. `record` traces it, unless one of this name is up to date."""
        step = self._helper_steps.get((name, is_checked))
        if step is None or not step.is_current:
            trace = Trace()
            for weight in self.moments:
                trace.read(weight)  # Freezing or thawing it then outdates the step.
            record(trace)
            if not trace.assigned:
                return
            computation = trace.checked_computation({}) if is_checked else trace.computation({})
            step = CompiledStep(trace, computation, self.store.device, {})
            self._helper_steps[name, is_checked] = step
        step.run({})

    def read(self) -> dict[Weight, list[Array]]:
        """Return host copies of each weight's moments."""
        if self.is_partial:
            raise AdamasError(
                "In mid-epoch this rank holds only its own part of the optimizer's state. Pickle or copy "
                "the model in a callback's on_epoch_end, or use model.save, or give fit a checkpoint."
            )
        return {weight: self.store.read(moments) for weight, moments in self.moments.items()}

    def load(self, moments: Mapping[Weight, Sequence[Array]], step: int, rate_scale: float) -> None:
        """Load saved moments, a step count and a rate scale. Compiled steps stay valid."""
        self.keep_moments_of(moments)
        for weight, arrays in moments.items():
            self.store.write(dict(zip(self.moments[weight], arrays, strict=True)))
        self.shows_average = self.optimizer.use_ema and any(arrays[-1] < 0 for arrays in moments.values())
        self.learning_rate.count = step
        self.learning_rate.scale = rate_scale

    def move_to(self, device: Device, arrays: Mapping[Weight, Array] | None = None) -> None:
        """Move the moments to another device. Pass their values if they cannot be read."""
        self.store = self.store.moved_to(device, arrays)
        self.compiled_steps.clear()
        self._helper_steps.clear()
