"""Running Keras's own recurrent cells as the ops of Adamas's LSTM, GRU and SimpleRNN."""

from functools import partial
from typing import Any

from keras.src import activations, tree

from adamas.graph import ops, views
from adamas.graph.recurrence.cells import Recurrence, recurrent
from adamas.graph.rows import by_rows
from adamas.graph.value import Value
from keras_adamas.src.operands import value_of, wrap
from keras_adamas.src.tensor import Tensor

_CELLS = {"LSTMCell": "lstm", "GRUCell": "gru", "SimpleRNNCell": "simple_rnn"}


def _recurrence(layer: Any, training: bool) -> Recurrence | None:
    """Return the op's settings, unless the cell is a user's, or drops each gate's inputs separately."""
    cell, kind = layer.cell, type(layer.cell)
    if kind.__name__ not in _CELLS or not kind.__module__.startswith("keras."):
        return None
    if training and getattr(cell, "dropout_mask_count", None) and (cell.dropout or cell.recurrent_dropout):
        return None
    functions = cell.activation, getattr(cell, "recurrent_activation", activations.sigmoid)
    names = {activations.get(name): name for name in ops.ACTIVATIONS}
    if not all(function in names for function in functions):
        return None
    activation, gate = (names[function] for function in functions)
    reset_after = bool(getattr(cell, "reset_after", True))
    return Recurrence(_CELLS[kind.__name__], activation, gate, reset_after, bool(layer.go_backwards))


def inner_loop(
    layer: Any, sequences: Any, initial_state: Any, mask: Any, training: bool = False
) -> tuple[Tensor, Tensor, list[Tensor]] | None:
    """Return the last output, all outputs and the final states, or None if no op computes this cell."""
    how, cell, mask = _recurrence(layer, training), layer.cell, tree.flatten(mask)[0]
    if how is None or sequences.ndim != 3 or (mask is not None and mask.shape != sequences.shape[:2]):
        return None
    x, states = value_of(sequences, "float32"), tree.flatten(initial_state)
    given = {name: value_of(state, "float32") for name, state in zip(how.results[1:], states, strict=True)}
    if training and 0 < cell.dropout < 1:
        x = x * value_of(cell.get_dropout_mask(sequences[:, 0]))[:, None]
    if training and 0 < cell.recurrent_dropout < 1:
        given["kept"] = value_of(cell.get_recurrent_dropout_mask(states[0]))
    if mask is not None:
        given["mask"] = value_of(mask, "bool")
    batched = (0, *range(3, 3 + len(given)))
    if cell.use_bias:
        given["bias"] = value_of(cell.bias)

    def build(result: str, *operands: Value) -> Value:
        return recurrent(how, result, operands[:3], dict(zip(given, operands[3:], strict=True)))

    operands = x, value_of(cell.kernel), value_of(cell.recurrent_kernel), *given.values()
    outputs, *finals = (by_rows(partial(build, name), *operands, batched=batched) for name in how.results)
    last = finals[0]
    if mask is not None and layer.zero_output_for_mask:
        is_real = given["mask"][..., None]
        outputs = ops.where(is_real, outputs, 0)
        last = ops.where(is_real[:, 0 if how.backwards else -1], last, 0)
    as_tensor = partial(wrap, dtype=cell.compute_dtype)
    return (
        as_tensor(last),
        as_tensor(views.flip(outputs, 1) if how.backwards else outputs),
        [*map(as_tensor, finals)],
    )
