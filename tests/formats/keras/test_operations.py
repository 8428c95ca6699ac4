"""Calls of `keras.ops` between layers give Keras's results. `test_same_outputs.py` has the commonest."""

import numpy as np
import pytest

from tests.formats.keras import zoo
from tests.formats.keras.test_same_outputs import round_trip

pytestmark = pytest.mark.usefixtures("nothing_compiled_ahead")


def elementwise(ops, x):
    unary = (
        "tan arctan sinh cosh arcsinh exp2 expm1 erf reciprocal sign floor ceil trunc round nan_to_num copy "
        "selu softsign log_sigmoid hard_sigmoid hard_silu hard_tanh tanh_shrink sparse_plus sparse_sigmoid"
    )
    return [
        *(getattr(ops, name)(x) for name in unary.split()),
        *(getattr(ops, name)(ops.tanh(x) / 2) for name in ("arcsin", "arccos", "arctanh")),
        *(getattr(ops, name)(1.5 + abs(x)) for name in ("arccosh", "log2", "log10", "log1p", "rsqrt")),
        *(getattr(ops, name)(x, x[:, :1] + 5) for name in ("floor_divide", "mod", "hypot", "logaddexp")),
        *(getattr(ops, name)(1 / ops.relu(x)) for name in ("isnan", "isinf", "isfinite")),
        ops.elu(x, 0.5),
        ops.logical_xor(x > 0, x < 1),
        ops.divide_no_nan(x, ops.relu(x)),
        ops.full_like(x, 3),
        x + ops.arange(4),
    ]


def reductions_and_products(ops, x):
    heads = ops.reshape(x, (-1, 3, 2, 2))
    return [
        *(getattr(ops, name)(x, axis=1) for name in ("var", "std", "prod", "median", "amax", "amin", "norm")),
        ops.normalize(x, axis=1),
        x @ np.arange(8, dtype="float32").reshape(4, 2),
        x @ ops.swapaxes(x, 1, 2),
        ops.einsum("btc,bsc->bst", x, x[:, :2]),
        ops.tensordot(x, np.ones((3, 2), "float32"), axes=[[1], [0]]),
        ops.dot_product_attention(heads, -heads, heads, scale=0.3, is_causal=True),
    ]


def moves_and_indices(ops, x):
    order = ops.argsort(x, axis=-1)
    return [
        ops.moveaxis(x, 1, -1),
        ops.flip(x, 1),
        ops.roll(x, 1, 2),
        ops.repeat(x, 2, axis=1),
        ops.tile(x, (1, 2, 1)),
        ops.diff(x),
        *ops.split(x, 2, axis=-1),
        *ops.unstack(x, axis=1),
        ops.tril(x),
        ops.triu(x, 1),
        ops.pad(x, ((0, 0), (1, 2), (0, 1)), constant_values=3),
        ops.pad(x, ((0, 0), (0, 0), (2, 1)), "reflect"),
        ops.depth_to_space(ops.stack([x, -x], 1), 2),
        ops.sort(x, 1),
        ops.image.extract_patches(ops.stack([x, -x, x * x], -1), 2),
        order,
        *ops.top_k(x, 2),
        ops.take(x, [2, -1, 0], axis=2),
        ops.take(np.arange(8, dtype="float32").reshape(4, 2), order, axis=0),
        ops.take_along_axis(x, order[..., :2], axis=-1),
        ops.one_hot(ops.argmax(x, -1), 4),
        ops.argmin(x, 1, keepdims=True) * 2 - 1,
    ]


@pytest.mark.parametrize("function", [elementwise, reductions_and_products, moves_and_indices])
def test_the_results_are_kerass(keras, function, tmp_path):
    x = keras.Input((3, 4))
    round_trip(keras.Model(x, function(keras.ops, x)), [zoo.numbers(3, 4)], tmp_path / "m.keras")


def test_activations_as_ops_and_pools_over_the_features(keras, tmp_path):
    x, layers = keras.Input((3, 4)), keras.layers
    outputs = [
        keras.activations.relu(x, 0.1, 1.0, 0.5),
        layers.GlobalAveragePooling1D("channels_first")(x),
        layers.GlobalMaxPooling2D("channels_first", keepdims=True)(keras.ops.stack([x, -x], 1)),
    ]
    round_trip(keras.Model(x, outputs), [zoo.numbers(3, 4)], tmp_path / "m.keras")
