"""Recurrent layers, over sequences of shape (rows, time, features)."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from adamas.arguments import number, one_of, strict, whole_number
from adamas.errors import AdamasError
from adamas.graph import composites, ops, views
from adamas.graph.recurrence.cells import GATES, Recurrence, recurrent
from adamas.graph.value import Shape, Value, constant
from adamas.nn.constraints import ConstraintLike
from adamas.nn.initializers import InitializerLike, resolve_initializer
from adamas.nn.layer import Layer, layer_class
from adamas.nn.layers.spatial.windows import check_sequence
from adamas.nn.regularizers import RegularizerLike
from adamas.nn.scope import Scope


@layer_class
class _TakesInitialState(Layer):
    """A layer whose `build` gets a list: the sequence, followed by any initial states."""

    _applies_mask = True

    @strict
    def __call__(
        self,
        inputs: Value | Sequence[Value],
        initial_state: Value | Sequence[Value] | None = None,
        *,
        mask: Value | None = None,
    ) -> Any:
        """Apply the layer to a sequence. Calling one layer object twice shares its weights.

        Args:
            inputs: A value of shape (rows, time, features).
            initial_state: The state to start from, of shape (rows, units), in place of zeros. An LSTM takes
                a list of its state and its cell. `Bidirectional` takes the forward layer's, then the
                backward one's.
            mask: Booleans of shape (rows, time) that are false at padding, in place of the input's own mask.

        Returns:
            The output, or with `return_state` a list of the output and the final states.

        Example:
            >>> _, state = ad.GRU(8, return_state=True)(ad.Input((20, 3)))
            >>> ad.GRU(8)(ad.Input((5, 2)), initial_state=state).shape[1:]
            (8,)
        """
        states: Any = [] if initial_state is None else initial_state
        if not isinstance(states, list | tuple):
            states = [states]
        values = [value for argument in (inputs, *states) for value in self._checked_inputs(argument)]
        return self._apply(values, as_list=True, mask=mask)


@layer_class
class _Recurrent(_TakesInitialState):
    """The arguments and the body that all cells share. The loop over time is one op of the graph."""

    _cell: ClassVar[str]

    units: int
    activation: str | None = "tanh"
    _: KW_ONLY
    use_bias: bool = True
    kernel_initializer: InitializerLike = "glorot_uniform"
    recurrent_initializer: InitializerLike = "orthogonal"
    bias_initializer: InitializerLike = "zeros"
    kernel_regularizer: RegularizerLike = None
    recurrent_regularizer: RegularizerLike = None
    bias_regularizer: RegularizerLike = None
    kernel_constraint: ConstraintLike = None
    recurrent_constraint: ConstraintLike = None
    bias_constraint: ConstraintLike = None
    dropout: float = 0.0
    recurrent_dropout: float = 0.0
    return_sequences: bool = False
    return_state: bool = False
    go_backwards: bool = False

    def _check_arguments(self) -> None:
        whole_number("units", self.units)
        self._recurrence(backwards=False)
        number("dropout", self.dropout, 0, 1)
        number("recurrent_dropout", self.recurrent_dropout, 0, 1)

    def _recurrence(self, *, backwards: bool) -> Recurrence:
        """Return the settings of the graph op. An argument that this cell lacks has its usual default."""
        return Recurrence(
            self._cell,
            _activation_name(self.activation),
            _activation_name(getattr(self, "recurrent_activation", "sigmoid")),
            bool(getattr(self, "reset_after", True)),
            backwards,
        )

    def _full_bias_initializer(self) -> InitializerLike:
        return self.bias_initializer

    def build(self, x: list[Value], scope: Scope) -> Value | list[Value]:
        output, *states = self._run(x, scope, "", backwards=bool(self.go_backwards))
        if self.go_backwards and self.return_sequences:  # Keras returns the steps in the order that they ran.
            output = views.flip(output, 1)
            scope.mask = None if scope.mask is None else views.flip(scope.mask, 1)
        return [output, *states] if self.return_state else output

    def _run(self, inputs: list[Value], scope: Scope, prefix: str, *, backwards: bool) -> list[Value]:
        """Return the output and then the final states, with weights whose names start with `prefix`.

        An output sequence is in the order of the input, whichever way the recurrence runs.
        """
        x, *initial_states = inputs
        recurrence = self._recurrence(backwards=backwards)
        state_names = recurrence.results[1:]
        check_sequence(x)
        if initial_states and len(initial_states) != len(state_names):
            raise AdamasError(
                f"initial_state must have {len(state_names)} values, but has {len(initial_states)}."
            )

        def dropout_factors(row_shape: Shape, rate: float) -> Value:
            factors = composites.kept(composites.uniform(x, row_shape, scope._random_stream()), rate)
            return composites.if_training(factors, constant(1))

        width = GATES[self._cell] * self.units
        required = [
            x * dropout_factors((1, x.shape[2]), self.dropout) if self.dropout else x,
            scope._weight_from(self, "kernel", (x.shape[2], width), name=f"{prefix}kernel"),
            scope._weight_from(self, "recurrent", (self.units, width), name=f"{prefix}recurrent_kernel"),
        ]
        optional = dict(zip(state_names, initial_states, strict=False))
        if self.use_bias:
            optional["bias"] = scope.weight(
                f"{prefix}bias",
                recurrence.bias_shape(self.units),
                self._full_bias_initializer(),
                regularizer=self.bias_regularizer,
                constraint=self.bias_constraint,
            )
        if scope.mask is not None:
            optional["mask"] = scope.mask
        if self.recurrent_dropout:
            optional["kept"] = dropout_factors((self.units,), self.recurrent_dropout)
        sequence, *states = (recurrent(recurrence, name, required, optional) for name in recurrence.results)
        return [sequence if self.return_sequences else states[0], *states]


def _activation_name(name: str | None) -> str:
    return one_of("activation", "linear" if name is None else name, {name: name for name in ops.ACTIVATIONS})


@layer_class
class SimpleRNN(_Recurrent):
    """A plain recurrent layer: `h = activation(x @ kernel + h @ recurrent_kernel + bias)` at each step.

    The state `h` starts as zeros, and a masked step leaves it unchanged.

    Args:
        units: The size of the state.
        activation: The name of any activation but "softmax", or None.
        use_bias: Whether to add a bias.
        kernel_initializer: The kernel's initializer, as for `Dense`.
        recurrent_initializer: The recurrent kernel's initializer.
        bias_initializer: The bias's initializer.
        kernel_regularizer, recurrent_regularizer, bias_regularizer: Penalties, as for `Dense`.
        kernel_constraint, recurrent_constraint, bias_constraint: Constraints, as for `Dense`.
        dropout: The rate of dropout on the input features. The same ones are dropped at every step.
        recurrent_dropout: The rate of dropout on the state where it is fed back, likewise.
        return_sequences: Whether to return the state at every step, and not only the last.
        return_state: Whether to return a list of the output and the final state.
        go_backwards: Whether to read the sequence from its end. An output sequence is then reversed too.

    Shapes:
        (rows, time, features) -> (rows, units), or (rows, time, units) with `return_sequences`

    Weights:
        kernel: (features, units), by default Glorot uniform.
        recurrent_kernel: (units, units), by default orthogonal.
        bias: (units,), by default zeros.

    Example:
        >>> ad.SimpleRNN(16)(ad.Input((None, 3))).shape[1:]
        (16,)
    """

    _cell = "simple_rnn"


@layer_class
class LSTM(_Recurrent):
    """A long short-term memory layer. With `s` for `recurrent_activation`, each step computes

        i, f, g, o = split(x @ kernel + h @ recurrent_kernel + bias, 4)
        c = s(f) * c + s(i) * activation(g)
        h = s(o) * activation(c)

    The state `h` and the cell `c` start as zeros, and a masked step leaves them unchanged.

    Args:
        units: The size of the state.
        activation: The name of any activation but "softmax", or None.
        recurrent_activation: The name of the gates' activation.
        use_bias: Whether to add a bias.
        kernel_initializer: The kernel's initializer, as for `Dense`.
        recurrent_initializer: The recurrent kernel's initializer.
        bias_initializer: The bias's initializer.
        kernel_regularizer, recurrent_regularizer, bias_regularizer: Penalties, as for `Dense`.
        kernel_constraint, recurrent_constraint, bias_constraint: Constraints, as for `Dense`.
        dropout: The rate of dropout on the input features. The same ones are dropped at every step.
        recurrent_dropout: The rate of dropout on the state where it is fed back, likewise.
        return_sequences: Whether to return `h` at every step, and not only the last.
        return_state: Whether to return a list of the output, the final `h` and the final `c`.
        go_backwards: Whether to read the sequence from its end. An output sequence is then reversed too.
        unit_forget_bias: Whether the forget gate's bias starts at 1, if `bias_initializer` is a name.

    Shapes:
        (rows, time, features) -> (rows, units), or (rows, time, units) with `return_sequences`

    Weights:
        kernel: (features, 4 * units), by default Glorot uniform.
        recurrent_kernel: (units, 4 * units), by default orthogonal.
        bias: (4 * units,), by default zeros but for the forget gate.

    Example:
        >>> ad.LSTM(16, return_sequences=True)(ad.Input((50, 3))).shape[1:]
        (50, 16)
    """

    _cell = "lstm"

    recurrent_activation: str | None = "sigmoid"
    _: KW_ONLY
    unit_forget_bias: bool = True

    def _full_bias_initializer(self) -> InitializerLike:
        def with_unit_forget_bias(shape: Shape, random: np.random.Generator) -> NDArray[Any]:
            bias = np.array(resolve_initializer(self.bias_initializer, shape)(shape, random))
            bias[self.units : 2 * self.units] = 1
            return bias

        if self.unit_forget_bias and isinstance(self.bias_initializer, str):
            return with_unit_forget_bias
        return self.bias_initializer


@layer_class
class GRU(_Recurrent):
    """A gated recurrent unit. With `s` for `recurrent_activation`, each step computes

        xz, xr, xn = split(x @ kernel + bias[0], 3)
        hz, hr, hn = split(h @ recurrent_kernel + bias[1], 3)
        z, r = s(xz + hz), s(xr + hr)
        h = z * h + (1 - z) * activation(xn + r * hn)

    The state `h` starts as zeros, and a masked step leaves it unchanged.

    Args:
        units: The size of the state.
        activation: The name of any activation but "softmax", or None.
        recurrent_activation: The name of the gates' activation.
        use_bias: Whether to add a bias.
        kernel_initializer: The kernel's initializer, as for `Dense`.
        recurrent_initializer: The recurrent kernel's initializer.
        bias_initializer: The bias's initializer.
        kernel_regularizer, recurrent_regularizer, bias_regularizer: Penalties, as for `Dense`.
        kernel_constraint, recurrent_constraint, bias_constraint: Constraints, as for `Dense`.
        dropout: The rate of dropout on the input features. The same ones are dropped at every step.
        recurrent_dropout: The rate of dropout on the state where it is fed back, likewise.
        return_sequences: Whether to return the state at every step, and not only the last.
        return_state: Whether to return a list of the output and the final state.
        go_backwards: Whether to read the sequence from its end. An output sequence is then reversed too.
        reset_after: Whether the reset gate `r` applies after the recurrent product, as above and in
            PyTorch. If false, it applies to `h` before the product, and there is only one bias.

    Shapes:
        (rows, time, features) -> (rows, units), or (rows, time, units) with `return_sequences`

    Weights:
        kernel: (features, 3 * units), by default Glorot uniform.
        recurrent_kernel: (units, 3 * units), by default orthogonal.
        bias: (2, 3 * units), or (3 * units,) without `reset_after`, by default zeros.

    Example:
        >>> ad.GRU(16)(ad.Input((None, 3))).shape[1:]
        (16,)
    """

    _cell = "gru"

    recurrent_activation: str | None = "sigmoid"
    _: KW_ONLY
    reset_after: bool = True


MERGE_MODES: dict[str, Callable[[Value, Value], Value]] = {
    "concat": lambda forward, backward: ops.concatenate([forward, backward], -1),
    "sum": lambda forward, backward: forward + backward,
    "mul": lambda forward, backward: forward * backward,
    "ave": lambda forward, backward: (forward + backward) * 0.5,
}


@layer_class
class Bidirectional(_TakesInitialState):
    """Runs one copy of a recurrent layer forwards and another backwards, and merges their outputs.

    Args:
        layer: A `SimpleRNN`, `LSTM` or `GRU`, whose arguments both copies have.
        merge_mode: "concat", "sum", "mul", "ave", or None for a list of the two outputs.

    Shapes:
        As for `layer`, with `2 * units` outputs for "concat". With `return_state`, the forward states and
        then the backward ones follow the output.

    Weights:
        Those of the forward copy, then those of the backward copy.

    Example:
        >>> ad.Bidirectional(ad.LSTM(16))(ad.Input((None, 3))).shape[1:]
        (32,)
    """

    layer: SimpleRNN | LSTM | GRU
    merge_mode: str | None = "concat"

    def _check_arguments(self) -> None:
        if not isinstance(self.layer, _Recurrent) or self.layer.go_backwards:
            raise AdamasError(
                f"layer must be a SimpleRNN, an LSTM or a GRU that goes forwards, but is {self.layer!r}."
            )
        if self.merge_mode is not None:
            one_of("merge_mode", self.merge_mode, MERGE_MODES, ["None"])
        if not self.layer.trainable:
            object.__setattr__(self, "trainable", False)

    def build(self, x: list[Value], scope: Scope) -> Value | list[Value]:
        sequence, *states = x
        if len(states) % 2:
            raise AdamasError(
                "initial_state must have the forward layer's values and then the backward one's."
            )
        half = len(states) // 2
        forward = self.layer._run([sequence, *states[:half]], scope, "forward_", backwards=False)
        backward = self.layer._run([sequence, *states[half:]], scope, "backward_", backwards=True)
        outputs = [forward[0], backward[0]]
        if self.layer.return_sequences and scope.mask is not None:
            outputs = [ops.where(scope.mask[:, :, None], output, 0) for output in outputs]
        for y in (*outputs, *forward[1:], *backward[1:]) if self.layer.return_state else outputs:
            scope._penalize(y, self.layer.activity_regularizer)
        if self.merge_mode is not None:
            outputs = [one_of("merge_mode", self.merge_mode, MERGE_MODES)(*outputs)]
        if self.layer.return_state:
            outputs += [*forward[1:], *backward[1:]]
        return outputs if len(outputs) > 1 else outputs[0]
