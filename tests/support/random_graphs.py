"""Random graphs with fixed shapes: row-wise ops, ops that mix rows, several row counts and updates."""

import numpy as np

from adamas.graph import composites, ops, views
from adamas.graph.gradients import gradients
from adamas.graph.recurrence import cells
from adamas.graph.rows import with_row_count
from adamas.graph.spatial import windows
from adamas.graph.spatial.windows import Window
from adamas.graph.value import ROWS, name_of, parameter

WIDTH = 12
"""Every value is (some rows, WIDTH). One of the row counts equals it."""
MATRIX = parameter("matrix", (WIDTH, WIDTH))
BIAS = parameter("bias", (WIDTH,))
FILTERS = parameter("filters", (3, 3, 1, 4))
GATES = parameter("gates", (2, 4, 4 * 4))


def as_network(function):
    """Apply `function`, which needs `ROWS`, as a model is applied under `jit`."""

    def apply(x, _):
        symbolic = parameter("symbolic", (ROWS, WIDTH))
        outputs = composites.expand([function(symbolic)], training=True)
        return with_row_count(outputs, {symbolic: x}, len(x))[0]

    return apply


def pooled_convolution(x):
    images = windows.conv(x.reshape(-1, 2, 6, 1), FILTERS, Window((3, 3)).padded_same((2, 6)))
    return windows.pool("max_pool", ops.tanh(images), Window((2, 2), (2, 2))).reshape(-1, WIDTH)


def lstm(x):
    inputs = (x.reshape(-1, 3, 4), GATES[0], GATES[1])
    return cells.recurrent(cells.Recurrence("lstm"), "sequence", inputs, {}).reshape(-1, WIDTH)


def embedding(x):
    indices = sum(x[:, :1] > bound for bound in (-0.41, 0.13, 0.57))
    return x + views.take(MATRIX, indices, 0)[:, 0]


def beside(a, b):
    """`b` with as many rows as `a`."""
    return b[: len(a)] if len(b) >= len(a) else ops.pad(b, [(len(a) - len(b), 0), (0, 0)])


STEPS = [
    lambda a, b: ops.tanh(a @ MATRIX * 0.3 + BIAS),
    lambda a, b: ops.tanh(a @ MATRIX.T * 0.3) * beside(a, b),
    lambda a, b: ops.softmax(a) + beside(a, b),
    lambda a, b: ops.concatenate([a[:, 5:], ops.sigmoid(a[:, :5])], 1),
    lambda a, b: ops.transpose(a.reshape(-1, 3, 4), (0, 2, 1)).reshape(-1, WIDTH),
    as_network(pooled_convolution),
    as_network(lstm),
    as_network(embedding),
    as_network(lambda x: composites.dropout(x, 0.25, 1)),
    # These mix rows.
    lambda a, b: a - b.mean(0) * a.max(0),
    lambda a, b: a[::-1] * 0.5 + b[0],
    lambda a, b: ops.concatenate([a[: len(a) // 2 + 1], b[::2]]),
    lambda a, b: ops.tanh(a.T @ beside(a, b) / len(a)),
    lambda a, b: ops.softmax(a @ b.T * 0.1) @ b,
    lambda a, b: ops.tanh(a.reshape(-1, 4) @ MATRIX[:4, :4]).reshape(-1, WIDTH),
    lambda a, b: a / (1 + ops.square(b).mean()),
]


def random_graph(seed, order=1):
    """Return the writes of a step that updates its weights and an input, and then uses the new weights.

    Above the first `order`, the loss is a penalty on the gradients of the order before.
    """
    random = np.random.default_rng([seed, 4])
    counts = random.choice([1, 2, 7, WIDTH, 37, 210], 2, replace=False).tolist()
    inputs = [parameter(f"input {rows}", (rows, WIDTH)) for rows in counts]
    values = list(inputs)
    for _ in range(random.integers(3, 8)):
        first, second = values[-1 - random.integers(2)], values[random.integers(len(values))]
        values.append(STEPS[random.integers(len(STEPS))](first, second))
    first, second = composites.expand(values[-2:], training=False)
    loss = ops.square(first).mean() + (second @ MATRIX).mean()
    variables = [MATRIX, BIAS, FILTERS, GATES, inputs[0]]
    for _ in range(order - 1):
        loss = ops.log1p(sum(ops.square(gradient + 0.1).sum() for gradient in gradients(loss, variables)))
    writes = {
        name_of(v): v - gradient for v, gradient in zip(variables, gradients(loss, variables), strict=True)
    }
    return writes | {"loss": loss, "first": first, "again": second @ writes["matrix"]}
