"""`model.jacobian` under `jit` or `grad`, where the result can be differentiated and trained on."""

import math
from collections.abc import Callable
from typing import Any

from adamas.data.tables import is_table
from adamas.errors import AdamasError
from adamas.formats.jacobian import check_has_jacobian
from adamas.graph import ops, primitives
from adamas.graph.value import Shape, Value, as_float
from adamas.inference.jacobian import Differentiator
from adamas.nn.user_code import outside_user_code
from adamas.tracing.grad import grad
from adamas.tracing.recorder import active_recorder
from adamas.tracing.trees import leaves_of
from adamas.training.forward import trace_call
from adamas.training.inputs.array_checks import row_shape_of
from adamas.training.inputs.columns import bind_inputs
from adamas.training.inputs.ports import arrays_per_port, check_row_counts, port_title
from adamas.training.model_state import ModelState


def traced_jacobian(
    state: ModelState,
    x: Any,
    columns: object,
    differentiator_for: Callable[[tuple[Shape, ...]], Differentiator],
) -> Any:
    """Run each row once for each output element, so that one backward pass gives the whole Jacobian."""
    recorder = active_recorder()
    assert recorder is not None
    if columns is not None or (state.preprocessing.transforms_tables and any(map(is_table, leaves_of(x)))):
        raise AdamasError(
            "A traced function skips the pipeline, so jacobian takes the network's own inputs there, and no "
            "columns. Pass pipeline.arrays(table) to the function, or take the Jacobian outside it."
        )
    state.provenance.check_usable()
    outside_user_code(check_has_jacobian)(state.network)
    ports, bound = state.network.inputs, bind_inputs(state.network, state.preprocessing, x)
    inputs = [as_float(each) for each in arrays_per_port("x", bound, ports)]
    matches = (
        row_shape_of(port_title("x", port, ports), value.shape, port.value.shape)
        for port, value in zip(ports, inputs, strict=True)
    )
    row_shapes, are_bare = zip(*matches, strict=True)
    inputs = [
        ops.reshape(value, (-1, 1, math.prod(row))) for value, row in zip(inputs, row_shapes, strict=True)
    ]
    check_row_counts(ports, [len(value) for value in inputs])
    differentiator = outside_user_code(differentiator_for)(row_shapes)
    rows, count = len(inputs[0]), differentiator.count
    copies = [
        ops.broadcast_to(value, (rows, count, value.shape[2])).reshape((rows * count, *row))
        for value, row in zip(inputs, row_shapes, strict=True)
    ]

    def sum_of_own_elements(copies: list[Value]) -> Value:
        earlier_losses = dict(recorder.added_losses)
        outputs = trace_call(recorder.trace, state, copies, training=False)
        recorder.added_losses |= earlier_losses  # `model.losses` stays that of the user's own call.
        flat = ops.concatenate([ops.reshape(y, (rows, count, -1)) for y in outputs], 2)
        positions = primitives.positions(count)
        return ops.sum(ops.where(ops.equal(positions[:, None], positions), flat, 0))

    return differentiator.nested(grad(sum_of_own_elements)(copies), () if all(are_bare) else (rows,))
