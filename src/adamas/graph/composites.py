"""The ops that a network keeps whole, for losses and files to recognise, and how they expand."""

from collections.abc import Callable, Iterable, Set
from numbers import Real

from adamas.errors import AdamasError
from adamas.graph import batch_norm, counter, draws, gelu, ops, primitives, products, views
from adamas.graph.attention import spelled_out
from adamas.graph.attention.nodes import Attention
from adamas.graph.casts import through_floats
from adamas.graph.dtypes import INTEGERS
from adamas.graph.recurrence import cells
from adamas.graph.row_checks import with_check
from adamas.graph.rows import by_rows, mixes_rows
from adamas.graph.spatial import resize, transposed, volumes, windows
from adamas.graph.value import MAX_RANK, ROWS, UNKNOWN, Shape, Value, as_float, constant, describe, parameter
from adamas.graph.walk import rewrite

RANDOM_KEY = parameter("random_key", (), "uint32")
FIRST_ROW = parameter("first_row", (), "uint32")

# Few and wide groups are faster as separate convolutions, on the kernels that keep a tile in registers.
_MAX_SEPARATE_GROUPS = 8
_MIN_SEPARATE_CHANNELS = 8
_CUMSUM_BLOCK = 512


def dropout(x: Value, rate: float, stream: int) -> Value:
    """In training, zero each element with probability `rate` and scale up the rest."""
    if not isinstance(rate, Real) or not 0 <= rate < 1:
        raise AdamasError(f"A dropout rate must be at least 0 and below 1, but is {rate!r}.")
    if not x.has_rows:
        raise AdamasError("Dropout applies to the rows of a batch, not to a weight.")
    return Value("dropout", (as_float(x),), x.shape, "float32", rate=float(rate), stream=stream)


def kept(fractions: Value, rate: float) -> Value:
    """Turn uniform numbers into dropout's factors, which are 0 or `1 / (1 - rate)`."""
    # On the generator's grid, the threshold is the same number in float32 and in float64.
    return ops.where(fractions >= round(rate * counter.RESOLUTION) / counter.RESOLUTION, 1 / (1 - rate), 0)


def uniform(like: Value, row: Shape, stream: int) -> Value:
    """Return numbers in [0, 1), new at each training step. Unknown lengths in `row` come from `like`."""
    shape = (ROWS, *row)
    is_open = [length is UNKNOWN for length in shape]
    if not like.has_rows or min(row, default=1) < 1 or any(is_open[len(like.shape) :]):
        raise AdamasError(f"Cannot draw numbers of shape {describe(shape)} for {describe(like.shape)}.")
    shape = tuple(like.shape[axis] if is_open[axis] else length for axis, length in enumerate(shape))
    return Value("uniform", (like,), shape, "float32", stream=stream)


def if_training(x: Value, otherwise: Value) -> Value:
    """Return a value that is `x` in training and `otherwise` in inference."""
    if x.shape and otherwise.shape not in (x.shape, ()):
        raise AdamasError(f"The shapes {describe(x.shape)} and {describe(otherwise.shape)} must be the same.")
    return Value("if_training", (as_float(x), as_float(otherwise)), x.shape or otherwise.shape, "float32")


def embedding(table: Value, indices: Value) -> Value:
    """Return the table's rows at `indices`.

    The host checks those of an input before anything runs. Integers that were computed get a row check.
    """
    if table.has_rows:
        raise AdamasError("An embedding's table must be a weight.")
    shape = views.take(table, indices, 0).shape
    rows = Value("embedding", (as_float(table), as_float(indices)), shape, "float32")
    if indices.dtype not in INTEGERS:
        return rows
    is_valid = (indices >= 0) & (indices < table.shape[0])
    return with_check("index", is_valid[(..., *[None] * (table.ndim - 1))], rows)


def shifted(logits: Value, axis: int = -1) -> Value:
    """Return the logits less their maximum, so that `exp` cannot overflow."""
    return logits - ops.stop_gradient(ops.max(logits, axis, keepdims=True))


def spelled_out_softmax(logits: Value, axis: int = -1) -> Value:
    """Return a softmax in primitive ops."""
    powers = ops.exp(shifted(logits, axis))
    return powers / ops.sum(powers, axis, keepdims=True)


def expand(outputs: Iterable[Value], *, training: bool) -> list[Value]:
    """Return the same results in primitive ops only, ready to differentiate, interpret or compile."""
    if training:
        return expand_for_training(outputs)[0]
    return rewrite(gelu.fused_in_transformers(outputs), _in_inference)


def expand_for_training(
    outputs: Iterable[Value], frozen: Set[Value] = frozenset()
) -> tuple[list[Value], dict[Value, Value]]:
    """Return the results in primitive ops, and the new value of each running statistic.

    The statistics in `frozen` are used as they are in inference, and get no new value.
    """
    updates: dict[Value, Value] = {}

    def rule(value: Value) -> Value:
        match value.op:
            case "dropout" if value.attrs["rate"]:
                fractions = primitives.random(RANDOM_KEY, FIRST_ROW, value.shape, value.attrs["stream"])
                return value.inputs[0] * kept(fractions, value.attrs["rate"])
            case "uniform":
                return primitives.random(RANDOM_KEY, FIRST_ROW, value.shape, value.attrs["stream"])
            case "batch_norm" if value.inputs[3] not in frozen:
                return batch_norm.with_batch_statistics(value, updates)
        return _in_inference(value)

    # Branches for inference go first, so that a batch normalization in one of them updates nothing.
    return rewrite(rewrite(gelu.fused_in_transformers(outputs), _training_branch), rule), updates


def drawn_in_inference(outputs: Iterable[Value]) -> list[Value]:
    """Return the random ops that these values depend on, other than those that only training uses."""
    return draws.found_in(rewrite(outputs, lambda v: v.inputs[1] if v.op == "if_training" else v))


def _training_branch(value: Value) -> Value:
    return primitives.broadcast(value.inputs[0], value.shape) if value.op == "if_training" else value


def _in_inference(value: Value) -> Value:
    match value.op:
        case "softmax":
            return spelled_out_softmax(value.inputs[0])
        case "attention_weights":
            return spelled_out.weights(Attention.of(value, value.inputs))
        case "dropout":
            return value.inputs[0]
        case "uniform":
            return primitives.broadcast(constant(0.5), value.shape)
        case op if op in draws.OPS:
            return draws.expanded(value, RANDOM_KEY, FIRST_ROW)
        case "cumsum":
            return _cumsum_in_blocks(value.inputs[0], value.attrs["axis"])
        case "cumprod":
            return ops.cumprod(value.inputs[0], value.attrs["axis"])
        case "if_training":
            return primitives.broadcast(value.inputs[1], value.shape)
        case "length" if value.attrs["axis"] == 0:
            return ops.sum(primitives.broadcast(constant(1), (ROWS,)))
        case "sum" if value.dtype in INTEGERS and mixes_rows(value):  # Devices sum rows only in float32.
            axes = set(range(value.attrs["stop"]))
            return through_floats(value.inputs[0], lambda x: primitives.reduce("sum", x, axes), piece_bits=4)
        case "embedding":
            return views.take(value.inputs[0], value.inputs[1], 0)
        case "batch_norm":
            return batch_norm.with_running_statistics(value)
        case op if op in cells.GATES:
            given = enumerate(value.attrs["given"], 3)
            return _with_rows(cells.as_scan, value, (0, *(n for n, name in given if name != "bias")))
        case "batched_matmul":
            return products.expanded(value)
        case "resize":
            return resize.expanded(value)
        case "conv_transpose":
            return _with_rows(lambda v: transposed.expanded(v, _in_inference), value)
        case "conv" | "grouped_conv" if value.ndim == 5:
            return _with_rows(lambda v: volumes.conv(v, _in_inference), value)
        case "grouped_conv":
            return _with_rows(_separated, value)
        case "max_pool" if value.inputs[0].op == "relu":
            # The same result and gradient, but the backward pass no longer needs the unpooled image.
            return ops.relu(_in_inference(value.with_inputs(value.inputs[0].inputs)))
        case "max_pool" | "average_pool" if value.ndim == 5:
            return _with_rows(volumes.pool, value)
    return value


def _with_rows(expanded: Callable[[Value], Value], value: Value, batched: Shape = (0,)) -> Value:
    """Apply an expansion that needs `ROWS` to an op that may have a fixed number of rows."""

    def build(*inputs: Value) -> Value:
        return expanded(Value(value.op, inputs, (ROWS, *value.shape[1:]), value.dtype, **value.attrs))

    return expanded(value) if value.has_rows else by_rows(build, *value.inputs, batched=batched)


def _cumsum_in_blocks(x: Value, axis: int) -> Value:
    """Cut a long axis into blocks, which threads can share, and in which rounding errors stay small."""
    length = x.shape[axis]
    if length <= 2 * _CUMSUM_BLOCK or length is UNKNOWN or x.ndim == MAX_RANK:
        return views.cumsum(x, axis)
    padded = views.padded(x, axis, 0, -length % _CUMSUM_BLOCK)
    count = padded.shape[axis] // _CUMSUM_BLOCK
    blocks = primitives.reshape(padded, (*x.shape[:axis], count, _CUMSUM_BLOCK, *x.shape[axis + 1 :]))
    sums = views.cumsum(blocks, axis + 1)
    totals = views.sliced(views.sliced(sums, axis + 1, (-1, None, 1)), axis, (0, -1, 1))
    sums += views.padded(_cumsum_in_blocks(totals, axis), axis, 1, 0)
    return views.sliced(primitives.reshape(sums, padded.shape), axis, (0, length, 1))


def _separated(value: Value) -> Value:
    """Split a convolution of a few wide groups into one convolution for each group."""
    x, kernel = value.inputs
    channels, groups = kernel.shape[2], x.shape[3] // kernel.shape[2]
    filters = kernel.shape[3] // groups
    if groups > _MAX_SEPARATE_GROUPS or min(channels, filters) < _MIN_SEPARATE_CHANNELS:
        return value
    parts = (
        (x[..., n * channels : (n + 1) * channels], kernel[..., n * filters : (n + 1) * filters])
        for n in range(groups)
    )
    return views.concatenate([windows.conv(*part, value.attrs["window"]) for part in parts], -1)
