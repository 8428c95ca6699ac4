"""Recurrent layers, over sequences of shape (rows, time, features)."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import reduce
from typing import Any, ClassVar, final

import numpy as np

from adamas.arguments import number, one_of, strict, whole
from adamas.errors import AdamasError
from adamas.graph import composites, ops, views
from adamas.graph.recurrent import GATES, Recurrence, recurrent
from adamas.graph.value import Shape, Value, constant
from adamas.nn.initializers import Start, initializer
from adamas.nn.layer import Layer, Scope
from adamas.nn.layers.sliding import check_sequence

_NAMES = {name: name for name in ops.ACTIVATIONS}


@dataclass(frozen=True, eq=False)
class _WithState(Layer):
    _applies_mask = True

    @strict
    def __call__(
        self,
        inputs: Value | Sequence[Value],
        initial_state: Value | Sequence[Value] | None = None,
        *,
        mask: Value | None = None,
    ) -> Any:
        states: Any = [] if initial_state is None else initial_state
        states = states if isinstance(states, list | tuple) else [states]
        sources = [source for given in (inputs, *states) for source in self._sources(given)]
        return self._apply(sources, True, mask)


@dataclass(frozen=True, eq=False)
class _Recurrent(_WithState):
    cell: ClassVar[str]

    units: int
    activation: str | None = "tanh"
    _: KW_ONLY
    use_bias: bool = True
    kernel_initializer: Start = "glorot_uniform"
    recurrent_initializer: Start = "orthogonal"
    bias_initializer: Start = "zeros"
    dropout: float = 0.0
    recurrent_dropout: float = 0.0
    return_sequences: bool = False
    return_state: bool = False
    go_backwards: bool = False

    def _check(self) -> None:
        whole("units", self.units)
        self._how(backwards=False)
        for start in (self.kernel_initializer, self.recurrent_initializer, self.bias_initializer):
            initializer(start)
        number("dropout", self.dropout, 0, 1)
        number("recurrent_dropout", self.recurrent_dropout, 0, 1)

    def _how(self, *, backwards: bool) -> Recurrence:
        given = self.activation, getattr(self, "recurrent_activation", "sigmoid")
        first, second = (one_of("activation", "linear" if name is None else name, _NAMES) for name in given)
        return Recurrence(self.cell, first, second, bool(getattr(self, "reset_after", True)), backwards)

    def _bias_start(self) -> Start:
        return self.bias_initializer

    def build(self, x: list[Value], scope: Scope) -> Value | list[Value]:
        output, *states = self._run(x, scope, "", backwards=bool(self.go_backwards))
        if self.go_backwards and self.return_sequences:  # As in Keras, it comes in the order that it ran.
            output, scope.mask = (
                views.flip(output, 1),
                None if scope.mask is None else views.flip(scope.mask, 1),
            )
        return [output, *states] if self.return_state else output

    def _run(self, sources: list[Value], scope: Scope, prefix: str, *, backwards: bool) -> list[Value]:
        """The output, lined up with the input if it is a sequence, and then the final states."""
        (x, *initial), how, width = sources, self._how(backwards=backwards), GATES[self.cell] * self.units
        check_sequence(x)
        if initial and len(initial) != len(how.results[1:]):
            raise AdamasError(
                f"initial_state must have {len(how.results[1:])} values, but has {len(initial)}."
            )

        def kept(row: Shape, rate: float) -> Value:
            """The same at every time."""
            factors = composites.kept(composites.uniform(x, row, scope._stream()), rate)
            return composites.if_training(factors, constant(1))

        inputs = [
            x * kept((1, x.shape[2]), self.dropout) if self.dropout else x,
            scope.weight(f"{prefix}kernel", (x.shape[2], width), self.kernel_initializer),
            scope.weight(f"{prefix}recurrent_kernel", (self.units, width), self.recurrent_initializer),
        ]
        given = dict(zip(how.results[1:], initial, strict=False))
        if self.use_bias:
            given["bias"] = scope.weight(f"{prefix}bias", how.bias_shape(self.units), self._bias_start())
        if scope.mask is not None:
            given["mask"] = scope.mask
        if self.recurrent_dropout:
            given["kept"] = kept((self.units,), self.recurrent_dropout)
        sequence, *states = (recurrent(how, result, inputs, given) for result in how.results)
        return [sequence if self.return_sequences else states[0], *states]


@final
@strict
@dataclass(frozen=True, eq=False)
class SimpleRNN(_Recurrent):
    """`state = activation(x @ kernel + state @ recurrent_kernel + bias)` at each step."""

    cell = "simple_rnn"


@final
@strict
@dataclass(frozen=True, eq=False)
class LSTM(_Recurrent):
    """Long short-term memory. The gates' columns are in the order input, forget, candidate, output."""

    cell = "lstm"

    recurrent_activation: str | None = "sigmoid"
    _: KW_ONLY
    unit_forget_bias: bool = True

    def _bias_start(self) -> Start:
        def draw(shape: Shape, random: np.random.Generator) -> Any:
            bias = np.array(initializer(self.bias_initializer, shape)(shape, random))
            bias[self.units : 2 * self.units] = 1
            return bias

        is_named = isinstance(self.bias_initializer, str)
        return draw if self.unit_forget_bias and is_named else self.bias_initializer


@final
@strict
@dataclass(frozen=True, eq=False)
class GRU(_Recurrent):
    """A gated recurrent unit. The gates' columns are in the order update, reset, candidate."""

    cell = "gru"

    recurrent_activation: str | None = "sigmoid"
    _: KW_ONLY
    reset_after: bool = True


_MERGES: dict[str, Any] = {
    "concat": lambda both: ops.concatenate(both, -1),
    "sum": lambda both: reduce(Value.__add__, both),
    "mul": lambda both: reduce(Value.__mul__, both),
    "ave": lambda both: (both[0] + both[1]) * 0.5,
}


@final
@strict
@dataclass(frozen=True, eq=False)
class Bidirectional(_WithState):
    """Two recurrent layers like `layer`, one in each direction, with their outputs merged."""

    layer: SimpleRNN | LSTM | GRU
    merge_mode: str | None = "concat"

    def _check(self) -> None:
        if not isinstance(self.layer, _Recurrent) or self.layer.go_backwards:
            raise AdamasError(
                f"layer must be a SimpleRNN, an LSTM or a GRU that goes forwards, but is {self.layer!r}."
            )
        if self.merge_mode is not None:
            one_of("merge_mode", self.merge_mode, _MERGES, ["None"])
        if not self.layer.trainable:
            object.__setattr__(self, "trainable", False)

    def build(self, x: list[Value], scope: Scope) -> Value | list[Value]:
        half = len(x) // 2
        if len(x) % 2 == 0:
            raise AdamasError(
                "initial_state must have the forward layer's values and then the backward one's."
            )
        ahead = self.layer._run(x[: 1 + half], scope, "forward_", backwards=False)
        behind = self.layer._run([x[0], *x[1 + half :]], scope, "backward_", backwards=True)
        outputs = [ahead[0], behind[0]]
        if self.layer.return_sequences and scope.mask is not None:
            outputs = [ops.where(scope.mask[:, :, None], output, 0) for output in outputs]
        if self.merge_mode is not None:
            outputs = [one_of("merge_mode", self.merge_mode, _MERGES)(outputs)]
        outputs += [*ahead[1:], *behind[1:]] if self.layer.return_state else []
        return outputs if len(outputs) > 1 else outputs[0]
