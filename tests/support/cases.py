"""One list of op cases, for the interpreter, finite differences and every device."""

from dataclasses import dataclass, replace

import numpy as np

from adamas.graph import batch_norm, composites, draws, gelu, indexing, ops, primitives, views
from adamas.graph.gradients import gradients
from adamas.graph.recurrence import cells
from adamas.graph.recurrence.cells import GATES, Recurrence
from adamas.graph.rows import with_row_count
from adamas.graph.spatial import windows
from adamas.graph.spatial.resize import resize
from adamas.graph.spatial.sampling import Sampling
from adamas.graph.spatial.windows import Window
from adamas.graph.value import ROWS, Value, constant, matmul, parameter
from adamas.graph.walk import substitute, topological
from tests.support.attention_cases import Scene, weights_and_noise


@dataclass(frozen=True)
class Case:
    name: str
    function: object
    shapes: tuple
    batch: int = 3
    positive: bool = False

    def __str__(self):
        return self.name

    @property
    def parameters(self):
        return [parameter(f"p{number}", shape) for number, shape in enumerate(self.shapes)]

    def graph(self):
        """Return the result, then the gradient of `sum(upstream * result)` for each parameter."""
        return substitute(graph := self._graph_with_arrays(), _tables(graph))

    def _graph_with_arrays(self):
        (result,) = composites.expand([self.function(*self.parameters)], training=True)
        return [result, *gradients(result, self.parameters, parameter("upstream", result.shape))]

    def fixed_graph(self, rows):
        """Return `graph` as `jit` traces it, with the number of rows fixed before differentiation."""
        (result,) = composites.expand([self.function(*self.parameters)], training=True)
        result, *parameters = with_row_count([result, *self.parameters], {}, rows)
        graph = [result, *gradients(result, parameters, parameter("upstream", result.shape))]
        return substitute(graph, _tables(graph))

    @property
    def is_small(self):
        return sum(each.size for each in self.parameters) < 5000

    def arrays(self, rows, seed=0):
        random = np.random.default_rng(seed)
        shapes = {f"p{number}": shape for number, shape in enumerate(self.shapes)}
        graph = self._graph_with_arrays()
        shapes["upstream"] = graph[0].shape
        arrays = {
            name: np.asarray(random.standard_normal([rows if n == ROWS else n for n in shape]), np.float32)
            for name, shape in shapes.items()
        }
        if self.positive:
            arrays = {name: np.abs(array) + np.float32(0.1) for name, array in arrays.items()}
        arrays |= {p.attrs["name"]: table.attrs["elements"].array for table, p in _tables(graph).items()}
        return arrays | {"random_key": np.array(12345, np.uint32), "first_row": np.array(7, np.uint32)}


def _tables(graph):
    """Return a parameter for each array constant, since that is how a device gets one."""
    arrays = (value for value in topological(graph) if value.op == "array")
    return {array: parameter(f"table {array.digest.hex()}", array.shape, array.dtype) for array in arrays}


def penalized(case):
    """Return a case whose result is a penalty on this one's gradients, so its own are of the next order."""

    def square_sum(x):
        return primitives.reshape(primitives.reduce("sum", ops.square(x), set(range(x.ndim))), ())

    def function(*parameters):
        (result,) = composites.expand([case.function(*parameters)], training=True)
        # Without the ones, a direction in which the first gradient is always 0 would go untested.
        return ops.sqrt(sum(square_sum(g + 1) for g in gradients(result, parameters, result + 1)))

    return replace(case, name=f"penalized {case.name}", function=function)


def conv(image, channels, filters, size=(3, 3), strides=(1, 1), dilation=(1, 1), same=False, batch=3):
    window = Window(size, strides, dilation)
    window = window.padded_same(image) if same else window
    name = f"conv {image}x{channels}>{filters} {size} strides {strides} dilation {dilation} {same=} {batch=}"
    shapes = ((ROWS, *image, channels), (*size, channels, filters), (filters,))
    return Case(name, lambda x, w, b: windows.conv(x * 0.5, w, window) + b, shapes, batch)


def pool(op, image, channels, size, strides, same=False, batch=3):
    window = Window(size, strides)
    window = window.padded_same(image) if same else window
    name = f"{op} {image}x{channels} {size} strides {strides} {same=} {batch=}"
    return Case(name, lambda x: windows.pool(op, x, window) * 2, ((ROWS, *image, channels),), batch)


def pooled_conv(image, channels, filters, size, pool_size, pool_strides, same=False, batch=3, **geometry):
    """Return a case of convolution, ReLU and max pooling, whose gradient is mostly zeros."""
    inner = conv(image, channels, filters, size, same=same, batch=batch, **geometry)

    def function(*arguments):
        y, window = inner.function(*arguments), Window(pool_size, pool_strides)
        return windows.pool("max_pool", ops.relu(y), window.padded_same(y.shape[1:3]) if same else window)

    return Case(f"{inner.name} pooled {pool_size} by {pool_strides}", function, inner.shapes, batch)


def mostly_zero(depth, units, batch):
    """Return a product whose input is sparse in its left half only, and whose gradient is sparse too."""

    def function(x, w):
        return ops.relu(ops.where((x > 0.5) + (primitives.positions(depth) > depth / 2) > 0, x, 0) @ w - 9)

    return Case(f"mostly zero {depth}>{units} {batch=}", function, ((ROWS, depth), (depth, units)), batch)


def scaled_by_integers(x):
    """Use every op of integers, in each type, for a factor through which no gradient flows."""
    n = ops.cast(x * 4, "int32")
    large = (n.astype("int64") << 40 | 12345) * -(2**21 + 1)
    small = (large % 251 ^ large // (n * 2**20)).astype("uint8") & 63
    joined = ops.pad(ops.concatenate([n ** (small >> 4), abs(n)], 1), [(0, 0), (1, 0), (0, 0)])
    totals = (
        joined.cumsum(1).max(1, keepdims=True) + large.sum(2, keepdims=True) % 7 + small.min(2)[..., None]
    )
    return x * ops.where(n.astype("bool"), totals % 13, ops.maximum(-n, 2)) / 9


def dense(leading, depth, units, batch):
    shapes = ((*leading, depth), (depth, units), (units,))
    return Case(f"dense {leading} {depth}>{units} {batch=}", lambda x, w, b: x @ w + b, shapes, batch)


def grouped(image, groups, channels, filters, size=(3, 3), strides=(1, 1), dilation=(1, 1), same=True):
    window = Window(size, strides, dilation)
    window = window.padded_same(image) if same else window
    name = (
        f"{groups} groups {image}x{channels}>{filters} {size} strides {strides} dilation {dilation} {same=}"
    )
    shapes = ((ROWS, *image, groups * channels), (*size, channels, groups * filters), (groups * filters,))
    return Case(name, lambda x, w, b: windows.conv(x, w, window) + b, shapes)


def recurrence(how, length, features, units, *, masked=False, started=False, dropped=False, batch=3):
    """Return a recurrent case that uses every result, so that gradients flow back through each."""
    states, width = how.results[1:] if started else (), GATES[how.cell] * units

    def function(x, kernel, recurrent_kernel, bias, *initial):
        given = {"bias": bias, **dict(zip(states, initial, strict=True))}
        if masked:
            given["mask"] = x[:, :, 0] > -0.5
        if dropped:
            given["kept"] = composites.kept(composites.uniform(x, (units,), 1), 0.3)
        inputs = (x, kernel * features**-0.5, recurrent_kernel * units**-0.5)
        sequence, *finals = (cells.recurrent(how, result, inputs, given) for result in how.results)
        return sequence + sum(final[:, None] for final in finals)

    shapes = ((ROWS, length, features), (features, width), (units, width), how.bias_shape(units))
    name = f"{how.cell} {length}x{features}>{units} {how.backwards=} {masked=} {started=} {dropped=} {batch=}"
    return Case(name, function, (*shapes, *((ROWS, units),) * len(states)), batch)


def normalized(shape, *, masked=False, batch=5):
    def function(x, gamma, beta, mean, variance, mass):
        masks = [x[:, :, 0] > 0.3] if masked else []
        return batch_norm.batch_norm(x, gamma, beta, mean, variance, mass, *masks, momentum=0.9, epsilon=0.1)

    shapes = ((ROWS, *shape), *(shape[-1:],) * 5)
    return Case(f"batch norm {shape} {masked=}", function, shapes, batch, positive=True)


def random_window_case(seed):
    random = np.random.default_rng([seed, 1])

    def pick(*choices):
        return choices[random.integers(len(choices))]

    def two(*choices):
        return pick(*choices), pick(*choices)

    batch, same = pick(1, 2, 5), pick(False, True)
    if seed % 4 == 0:  # Enough channels for Winograd.
        return conv(two(6, 9, 10, 13, 16), pick(23, 32, 41), pick(27, 35, 48), same=same, batch=batch)
    size, strides, dilation = two(1, 2, 3, 4, 5), two(1, 1, 2, 3), two(1, 1, 2, 3)
    image = tuple((n - 1) * d + pick(1, 2, 5, 12) for n, d in zip(size, dilation, strict=True))
    if seed % 4 == 1:
        return pool(pick("max_pool", "average_pool"), image, pick(1, 3, 8, 19), size, strides, same, batch)
    return conv(image, pick(1, 2, 3, 7, 17), pick(1, 5, 16, 21, 70), size, strides, dilation, same, batch)


def random_pooled_case(seed):
    random = np.random.default_rng([seed, 3])

    def two(least, most):
        return tuple(random.integers(least, most + 1, 2).tolist())

    channels, filters, batch, same = random.integers([3, 24, 1, 0], [40, 140, 5, 2]).tolist()
    size, strides, pooling = two(1, 5), two(1, 2), (two(2, 3), two(2, 3))
    return pooled_conv(two(10, 21), channels, filters, size, *pooling, bool(same), batch, strides=strides)


def random_dense_case(seed):
    random = np.random.default_rng([seed, 2])
    depth, units, batch = (int(np.exp(random.uniform(0, np.log(most)))) for most in (3000, 700, 200))
    return dense((ROWS,) if seed % 3 else (ROWS, int(random.integers(1, 9))), depth, units, batch)


def attention(*arguments, **features):
    scene = Scene(*arguments, **features)
    return Case(scene.name, scene, scene.shapes, scene.batch)


def wild(x):
    """Return indices of which many are fractions, NaN, or far outside any axis."""
    return ops.where(x > 1.5, 1e30, 5 * ops.log(x + 1))


ROW = ((ROWS, 21),)
CASES = [
    Case("smooth", lambda x: ops.tanh(x) + ops.sigmoid(x) * ops.exp(x) - ops.expm1(x) * ops.softplus(x), ROW),
    Case("kinks", lambda x: ops.relu(x) + ops.elu(x) * abs(x) - ops.clip(x, -0.5, 0.7), ROW),
    Case("positive", lambda x: ops.log(x) + ops.log1p(x) / ops.sqrt(x) + x**1.5 + x**-3, ROW, positive=True),
    Case("choice", lambda a, b: ops.where(a >= b, a * b, ops.minimum(a, -b)) + (a < 0), ROW * 2),
    Case("cumsum", lambda x: ops.cumsum(x * x, 1), ROW),
    Case("softmax", ops.softmax, ((ROWS, 3, 11),)),
    Case("dropout", lambda x: composites.dropout(x, 0.3, 4), ((ROWS, 5, 7),), batch=9),
    Case("broadcasts", lambda a, b, c: a * b + c, ((ROWS, 1, 5, 1), (4, 1, 19), (ROWS, 4, 1, 1))),
    Case("scalar weight", lambda x, scale: x * scale, ((ROWS,), ())),
    Case(
        "reductions",
        lambda x: ops.max(x, (1, 3)) + ops.mean(x, (1, 3)) * ops.min(x, (3, 1)),
        ((ROWS, 3, 9, 5),),
    ),
    Case("no rows", lambda a, b: ops.sum(ops.tanh(a * b), 0) + ops.max(a), ((70, 301), (301,))),
    Case("long vector", lambda a: a * a + ops.mean(a), ((40003,),)),
    Case(
        "bias across a reshape",
        lambda x, w, b: primitives.reshape(x @ w, (ROWS, 7, 3)) * b,
        ((ROWS, 4), (4, 21), (3,)),
    ),
    Case("transposed matmul", lambda x, w: matmul(x, w, transposed=True), ((ROWS, 211), (203, 211)), batch=7),
    Case("cumsum in blocks", lambda x: ops.cumsum(x, 1)[:, ::500] * 0.1, ((ROWS, 1030),)),
    Case("cumsum down columns", lambda x: ops.tanh(ops.cumsum(x, 1)), ((ROWS, 3, 20),)),
    Case("random ops", lambda x: x * draws.draw("random_normal", x.shape, stream=3), ROW),
    Case("a shared draw", lambda x: x * draws.draw("random_uniform", x.shape[1:], stream=4), ROW),
    Case("indices", lambda x: ops.take_along_axis(ops.log_softmax(x), ops.argmax(x, -1, True) - 1), ROW),
    Case("sin and cos", lambda x: ops.sin(3 * x) + ops.cos(x), ROW),
    Case("arctan2", ops.arctan2, ROW * 2),
    Case("fused gelu", lambda x: gelu.fused(ops.gelu(2 * x)), ROW),
    Case("erf and floor", lambda x: ops.gelu(x) + ops.erf(2 * x) * ops.floor(3 * x), ROW),
    Case(
        "slices",
        lambda x: ops.tanh(x)[:, 1:, ::-2, 2:19] * x[:, :-1, 1::2, 3:20] + x[:, :1, 0, None, -1:],
        ((ROWS, 3, 4, 21),),
    ),
    Case(
        "a value and its own views",
        lambda x, w: (y := x @ w) * y[:, ::-1] + ops.transpose(y) - y[..., ::-1],
        ((ROWS, 8, 3), (3, 8)),
    ),
    Case(
        "transposes",
        lambda x, w: ops.transpose(x, (0, 2, 1, 3)) @ ops.transpose(w),
        ((ROWS, 3, 5, 12), (7, 12)),
    ),
    Case("concatenate", lambda a, b: ops.concatenate([a, b * 2, a], -1) + 1, ((ROWS, 2, 12), (ROWS, 2, 20))),
    Case(
        "computed parts",
        lambda a, b: ops.concatenate([ops.tanh(a) * b, a[:, ::-1] + b, ops.tanh(a)], -1) * 2,
        ((ROWS, 3, 20), (ROWS, 3, 1)),
    ),
    Case(
        "computed parts of other widths",
        lambda a, b: ops.concatenate([a[..., 4:] * b, a + b, b * a[..., :8]], -1),
        ((ROWS, 3, 20), (ROWS, 3, 1)),
    ),
    Case("many odd parts", lambda a, b: ops.concatenate([a, b] * 5, 1), ((ROWS, 1, 3), (ROWS, 2, 3))),
    Case("pad", lambda x: ops.pad(x, [(0, 0), (2, 0), (1, 3), (4, 8)]) + 1, ((ROWS, 2, 3, 12),)),
    Case(
        "embedding",
        lambda table, x: views.take(table, ops.floor(abs(x) * 9), 0) * 2,
        ((23, 20), (ROWS, 7)),
        5,
    ),
    Case(
        "large embedding",
        lambda table, x: views.take(table, ops.floor(x * 900), 0),
        ((2003, 11), (ROWS, 2, 3)),
    ),
    Case(
        "embedding in training only",
        lambda table, x: composites.if_training(composites.embedding(table, x > 0), constant(0)),
        ((2, 3), (ROWS, 4)),
    ),
    Case("take along a row", lambda x, at: views.take(x, ops.floor(at * 3), 2), ((ROWS, 2, 5, 3), (ROWS, 6))),
    Case(
        "take with broadcasting",
        lambda x, w, at: views.take(x, wild(at), 2) * views.take(w, at[..., :1] * 5, 1),
        ((ROWS, 1, 5, 20), (1, 6, 4, 20), (ROWS, 3, 4, 1)),
    ),
    Case(
        "take each element", lambda x, at: ops.tanh(views.take(x, at * 3, 1)), ((ROWS, 4, 20), (ROWS, 3, 20))
    ),
    Case(
        "scatter",
        lambda x, at, y: (
            indexing.scatter(x, wild(at), y, 1, "sum")
            * indexing.scatter(x[:, :, :1], wild(y).astype("int64"), y, 1, "max")
        ),
        ((ROWS, 4, 20), (ROWS, 7, 1), (ROWS, 7, 20)),
    ),
    Case("cumprod", lambda x: Value("cumprod", (x,), x.shape, x.dtype, axis=1), ((ROWS, 5, 3),)),
    Case("sort", lambda x: ops.sort(x)[..., ::9] * ops.top_k(x, 12)[0], ((ROWS, 2, 100),)),
    normalized((19,)),
    normalized((5, 4, 8), batch=40),
    normalized((9, 3), masked=True),
    recurrence(Recurrence("lstm"), 5, 3, 16, batch=37),
    recurrence(Recurrence("lstm", backwards=True), 4, 2, 5, masked=True, started=True, dropped=True),
    recurrence(Recurrence("gru"), 3, 4, 12, masked=True, started=True),
    recurrence(Recurrence("gru", reset_after=False, backwards=True), 34, 1, 3),
    recurrence(Recurrence("simple_rnn"), 1, 2, 1, started=True, batch=1),
    recurrence(Recurrence("simple_rnn"), 3, 2, 2, batch=41),  # Vectors are longer than its rows.
    grouped((6, 5), 19, 1, 1),
    grouped((7, 8), 4, 1, 3, (2, 5), (2, 3)),
    grouped((6, 7), 3, 4, 12, dilation=(2, 1), same=False),
    grouped((4, 4), 2, 8, 9),
    Case("remainders", lambda x, y: x * 3 % y + x // y, ((ROWS, 19), (19,))),
    Case("integers", scaled_by_integers, ((ROWS, 3, 19),)),
    Case(
        "stacks",
        lambda q, k, w: ops.tanh(ops.einsum("bthd,bshd->bhts", q, k) / 4) @ w + 1,
        ((ROWS, 5, 2, 12), (ROWS, 7, 2, 12), (2, 7, 3)),
    ),
    Case("large stacks", lambda a, b: a @ b / 16, ((ROWS, 1, 150, 261), (ROWS, 2, 261, 9)), batch=2),
    attention(5, 7, (4, 2), (3, 2), bias="hqk", masks=("bk", "bq"), is_causal=True, rate=0.3),
    attention(33, 150, (2, 2), (16, 9)),
    Case("attention weights", weights_and_noise, ((ROWS, 3, 2, 2), (ROWS, 4, 1, 2))),
    dense((ROWS,), 1, 1, 1),
    dense((ROWS,), 30, 64, 50),
    dense((ROWS, 33), 5, 19, 2),
    dense((ROWS,), 2101, 37, 13),
    dense((ROWS, 2), 259, 301, 77),
    dense((13,), 1100, 9, 1),
    conv((10, 10), 1, 32),
    conv((10, 10), 32, 32, batch=1),
    conv((11, 9), 27, 43, same=True),
    conv((9, 12), 3, 5, (5, 2), (2, 3), same=True),
    conv((9, 8), 7, 1, (2, 3), dilation=(3, 2)),
    conv((5, 4), 19, 21, (1, 1), (2, 2)),
    conv((9, 12), 35, 41, (5, 5), same=True, batch=2),
    conv((9, 9), 32, 32, (4, 4)),
    pooled_conv((21, 20), 32, 72, (3, 3), (2, 2), (2, 2), batch=2),
    pooled_conv((11, 14), 5, 33, (5, 3), (3, 3), (2, 2), same=True, strides=(1, 2)),
    pooled_conv((13, 3), 13, 65, (4, 3), (4, 1), (3, 1), dilation=(2, 1)),
    pooled_conv((8, 10), 12, 65, (3, 3), (2, 2), (2, 2)),  # The last piece of a patch runs past the image.
    Case(
        "resize",
        lambda x: resize(x, (1, 2), Sampling("cubic", antialias=True), sizes=(3, 7)) * 2,
        ((ROWS, 8, 4, 12),),
    ),
    Case("nearest", lambda x: resize(x, (1, 2), Sampling("nearest"), scales=(2, 0.6)), ((ROWS, 2, 5),)),
    Case(
        "transposed convolution",
        lambda x, w: windows.conv_transpose(x, w, Window((3, 2), (2, 3), before=(1, 0)), (1, 2)),
        ((ROWS, 3, 2, 5), (3, 2, 4, 5)),
    ),
    Case(
        "pooled volumes",
        lambda x, w: windows.pool(
            "max_pool", windows.conv(x, w, Window((2, 3, 2), before=(1, 1, 0))), Window((2, 2, 2), (2, 2, 1))
        ),
        ((ROWS, 2, 3, 3, 2), (2, 3, 2, 2, 3)),
    ),
    mostly_zero(701, 203, batch=37),
    pool("max_pool", (7, 9), 11, (2, 2), (2, 2)),
    pool("max_pool", (7, 6), 1, (3, 4), (2, 1), same=True),
    pool("max_pool", (18, 19), 2, (17, 16), (1, 2)),
    pool("average_pool", (7, 6), 17, (3, 2), (2, 3), same=True),
    pool("average_pool", (6, 6), 4, (6, 6), (6, 6)),
    penalized(pool("max_pool", (5, 6), 9, (3, 2), (2, 1), same=True)),
]
SECOND_ORDER_CASES = [
    penalized(pooled_conv((10, 9), 12, 65, (3, 3), (3, 2), (2, 2), same=True)),
    penalized(conv((10, 10), 32, 32)),
    penalized(
        Case(
            "product of lookups",
            lambda table, w, x: ops.tanh(views.take(table, ops.floor(abs(x) * 9), 0) @ w / 9),
            ((23, 32), (32, 33), (ROWS, 40)),
        )
    ),
]
"""They take the CPU's special paths: pooled gradients, Winograd and lookups."""
RANDOM_CASES = [
    *map(random_window_case, range(24)),
    *map(random_dense_case, range(9)),
    *map(random_pooled_case, range(6)),
]
