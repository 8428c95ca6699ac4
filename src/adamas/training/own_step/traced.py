"""A user's step, traced for one number of rows, as a program that runs on many batches in one call."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from adamas.compiler.plan import Computation
from adamas.devices.base import Array, Memory
from adamas.errors import AdamasError
from adamas.graph import counter, primitives
from adamas.graph.value import ELEMENTWISE, as_float, constant, name_of
from adamas.graph.walk import dependents, topological
from adamas.tracing.captures import Captures, refusing_host_randomness
from adamas.tracing.recorder import keyed, record
from adamas.tracing.step import CompiledStep, named_results
from adamas.training.forward import ORDER
from adamas.training.inputs.digests import digest
from adamas.training.inputs.free_form import Nesting
from adamas.training.inputs.spec import InputSpec
from adamas.training.model_state import ModelState
from adamas.training.own_step.batch_trace import BatchTrace
from adamas.training.own_step.function import StepFunction


class TracedStep(CompiledStep):
    """The step on batches of exactly `rows` rows.

    Attributes:
        names: The keys of the dictionary that the function returns.
        optimizer_states: Those of its trainers. The fitted model's comes first.
        digest: Identifies all that it computes, with the arrays that the function captured.
    """

    def __init__(
        self,
        state: ModelState,
        function: StepFunction,
        spec: InputSpec,
        nestings: Sequence[Nesting],
        rows: int,
        trains: bool,
        own_part: Callable[[Computation], Computation] | None,
    ) -> None:
        """Unless it `trains`, its assignments are left out. `own_part` gives a rank's part of the step."""
        self.rows, trace = rows, BatchTrace(state, rows, allows_training=trains)
        call = function.bound(*trace.batch(spec, nestings), ones=primitives.broadcast(constant(1), (rows,)))
        with refusing_host_randomness(function.function):
            results = record(trace, keyed(call, trace.key(0)))
        if trains and not trace.assigned:
            raise AdamasError("The step changes no weight. Call a trainer's minimize(loss) in it.")
        if trace.device and trace.device.name != state.device.name:
            raise AdamasError(
                f"The step's weights are on {trace.device.name}, but the model that is fitted is on "
                f"{state.device.name}. Move one of them with model.to(device)."
            )
        self.names, self._key_count = tuple(results), max(trace.key_count, 1)
        states = (rate.state() for rate in dict.fromkeys(trace.rates_of_model + trace.rates))
        self.optimizer_states = [each for each in states if each]
        self.function, self.captures = function.function, Captures([function.function])

        named = named_results(list(results.values()))
        computation = trace.checked_computation(named, rows, named, runs_many=True)
        _refuse_paired_rows(computation, trace)
        graphs = [value.digest.hex() for value in computation.writes.values()]
        self.digest = digest(graphs, trace.constants.values())
        super().__init__(
            trace, own_part(computation) if own_part else computation, state.device, state.programs
        )

    @property
    def is_current(self) -> bool:
        return not self.captures.have_changed() and super().is_current

    def run_batches(self, data: Mapping[str, Memory], order: Array, keys: Array, results: Array) -> None:
        """Run a step for each of the random `keys`, on the rows of `data` that `order` gives in turn.

        `results` has a contiguous row for each of `names`, with room for each step's number.
        """
        arrays = {**data, name_of(ORDER): np.asarray(order, np.int64), "key 0": keys}
        arrays |= {f"key {n}": counter.mix(keys + np.uint32(n)) for n in range(1, self._key_count)}
        self.run(arrays | named_results(list(results)), len(order))


def _refuse_paired_rows(computation: Computation, trace: BatchTrace) -> None:
    """Refuse `model(x) - y` for shapes (rows, 1) and (rows,), which NumPy's rules make a square."""
    rows, order, names = trace.rows, topological(computation.writes.values()), set(trace.names.values())
    vectors = {as_float(v) for v in order if v.op == "gather" and v.shape == (rows,) and rows > 1}
    outputs = dependents(order, (v for v in order if v.op == "parameter" and name_of(v) in names))
    for value in order:
        has_column = any(each.shape == (rows, 1) and each in outputs for each in value.inputs)
        if value.op in ELEMENTWISE and has_column and not vectors.isdisjoint(value.inputs):
            raise AdamasError(
                f"The step combines outputs of shape ({rows}, 1) with data of shape ({rows},), which would "
                "pair every row with every other. Write outputs[:, 0] or y[:, None], or else y[None, :] if "
                "all pairs are meant."
            )
