"""Files with attention give Keras's outputs, also at padded steps, which a later pool may read."""

import numpy as np
import pytest

import adamas as ad
from tests.formats.keras import zoo
from tests.formats.keras.test_same_outputs import round_trip, same
from tests.formats.keras.test_training import assert_trains_alike

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*does not support masking"),
    pytest.mark.usefixtures("nothing_compiled_ahead"),
]


def plain(keras):
    layers = keras.layers
    a, b, image = keras.Input((4, 3)), keras.Input((None, 2)), keras.Input((2, 3, 2))
    allowed = keras.Input((4, None), dtype="bool")
    shared = layers.MultiHeadAttention(2, 2)
    outputs = [
        shared(shared(a, a), a, use_causal_mask=True),
        layers.MultiHeadAttention(2, 2)(a, a, attention_mask=np.tri(4, k=-1)[None]),
        layers.MultiHeadAttention(3, 2, 4, use_bias=False, output_shape=(2, 2))(a, b, attention_mask=allowed),
        *layers.MultiHeadAttention(2, 3, dropout=0.1)(query=b, value=a, key=-a, return_attention_scores=True),
        layers.MultiHeadAttention(2, 2, use_gate=True, sliding_window=2)(b, b),
        layers.MultiHeadAttention(2, 2, attention_axes=2)(image, image),
        layers.GroupQueryAttention(2, 4, 2)(a[..., 1:], b, attention_mask=allowed),
        layers.EinsumDense("abc,cde->abde", (None, 2, 2), "relu", "de")(b),
    ]
    mask = zoo.numbers(4, 5) > 0.5
    assert not mask.any(-1).all()
    inputs = [zoo.numbers(4, 3), zoo.numbers(5, 2), zoo.numbers(2, 3, 2), mask]
    return keras.Model([a, b, image, allowed], outputs), inputs


def masked(keras):
    """A mean shows whether a mask got through, and each branch has an embedding whose mask it may erase."""
    layers, tokens, others = (
        keras.layers,
        keras.Input((None,), dtype="int32"),
        keras.Input((4,), dtype="int32"),
    )

    def attend(x, y=None, **options):
        return layers.MultiHeadAttention(2, 2, dropout=options.pop("dropout", 0))(
            x, x if y is None else y, **options
        )

    def words(source=tokens):
        return layers.Embedding(7, 3, mask_zero=True)(source)

    def deep(x):
        return layers.Dense(3)(layers.Dense(3)(x))

    branches = [
        attend,
        lambda x: attend(x, words(others), use_causal_mask=True),
        lambda x: attend(x, value_mask=tokens > 2, query_mask=tokens > 3),
        lambda x: layers.Add()([x, attend(x, use_causal_mask=True)]),
        lambda x: layers.Add()([x, attend(x, dropout=0.1)]),
        lambda x: layers.Add()([x, attend(layers.LayerNormalization()(x))]),
        lambda x: layers.Add()([x, attend(layers.Dropout(0.1)(x))]),
        lambda x: layers.Add()([deep(x), attend(x)]),
        lambda x: layers.Add()([layers.Dense(3)(x), deep(attend(x))]),
        lambda x: layers.Add()([layers.Dense(3)(x), attend(x)]),
        lambda x: layers.Add()([attend(x), layers.Dense(3)(x)]),
        lambda x: layers.Add()([x, keras.Model(inner := keras.Input((None, 3)), attend(inner))(x)]),
        lambda x: layers.Add()([x, layers.GroupQueryAttention(2, 2, 1)(x, x)]),
        lambda x: layers.Attention(True)([x, x], use_causal_mask=True),
        lambda x: layers.AdditiveAttention()([x, words(others)]),
    ]
    steps = [branch(words()) for branch in branches]
    outputs = [*steps, *(layers.GlobalAveragePooling1D()(each) for each in steps)]
    return keras.Model([tokens, others], outputs), [zoo.TOKENS, zoo.TOKENS[::-1, 1:]]


@pytest.mark.parametrize("make", [plain, masked])
def test_the_outputs_are_kerass(keras, make, tmp_path):
    model, inputs = make(keras)
    ours = round_trip(zoo.scrambled(model), inputs, tmp_path / "m.keras")
    np.testing.assert_equal(ours.get_weights(), model.get_weights())
    model.save(tmp_path / "m.h5")
    same(tmp_path / "m.keras", tmp_path / "m.h5")


def test_a_transformer_trains_as_in_keras(keras, tmp_path):
    layers, tokens = keras.layers, keras.Input((5,), dtype="int32")
    x = layers.Embedding(7, 4)(tokens)
    attention = layers.MultiHeadAttention(2, 2, kernel_regularizer="l2", bias_constraint="non_neg")
    x = layers.RMSNormalization()(x + attention(x, x, use_causal_mask=True))
    theirs = zoo.scrambled(keras.Model(tokens, layers.Dense(2)(x)))
    theirs.compile(keras.optimizers.SGD(0.1), "mse")
    theirs.save(tmp_path / "m.keras")
    assert_trains_alike(ad.load(tmp_path / "m.keras"), theirs, zoo.TOKENS, zoo.numbers(5, 2))
