"""Dense layers, activations, normalizations, merges, reshapes and noise, each on its own."""

import adamas as ad
from adamas.nn.activations import BY_NAME
from tests.support.against_keras import IMAGE, SERIES, TOKENS, VECTOR, Case, chain, each_alone

VIDEO = (3, 5, 4, 2)


def distributed(shape, *makers, **options):
    def network(lib, x):
        for name, *arguments in makers:
            x = lib.TimeDistributed(getattr(lib, name)(*arguments))(x)
        return x

    return Case(shape, network, **options)


def extreme_of_two_masks(name):
    def network(lib, x):
        both = [lib.Embedding(9, 4, mask_zero=True)(tokens) for tokens in (x[:, 2:], x[:, :-2])]
        return lib.GRU(3)(getattr(lib, name)()(both))

    return Case(TOKENS, network)


def summed(lib, x):
    """Keras has no such layer, so it takes the product of the steps with their mask."""
    steps = lib.Dense(3)(lib.Embedding(9, 4, mask_zero=True)(x))
    return ad.GlobalSumPooling1D()(steps) if lib is ad else lib.Dot(1)([steps, (x > 0) * 1.0])


def positions(lib, x):
    """Keras has no such layer, so it looks up every step's position in an Embedding."""
    if lib is ad:
        return x + ad.PositionEmbedding(9)(x)
    steps = lib.Lambda(lambda x: (0 * x[..., 0] + 1).cumsum(1).long() - 1, output_shape=(6,))(x)
    return x + lib.Embedding(9, 3)(steps)


CASES = {
    **each_alone(
        IMAGE,
        ("EinsumDense", "abcd,de->abce", (7, None, 3), "tanh", "be"),
        ("EinsumDense", "abcd,dce->aeb", (2, 7)),
        ("EinsumDense", "...d,dex->...ex", (2, 3), None, "ex"),
        ("EinsumDense", "ab...,bc->ac...", 5, None, "c"),
        ("EinsumDense", "abcd,cd->abcd", (7, 6, 4), None, "d"),
    ),
    **each_alone([SERIES, (4, 3)], ("Attention",), ("Attention", True, "concat"), ("AdditiveAttention",)),
    "causal attention with a key": Case(
        [SERIES, (6, 2), SERIES], lambda lib, *x: lib.Attention(True)(list(x), use_causal_mask=True)
    ),
    "scores of additive attention": Case(
        [SERIES, (4, 3)],
        lambda lib, *x: lib.AdditiveAttention(False)(list(x), return_attention_scores=True)[1],
    ),
    "masked sum": Case(TOKENS, summed),
    "positions": Case(SERIES, positions),
    **each_alone(VECTOR, *(("Activation", name) for name in BY_NAME)),
    **each_alone(
        VECTOR,
        ("ReLU", 2.0, 0.1, 0.5),
        ("ReLU", {"threshold": 0.5}),
        ("ELU", 0.7),
        ("Identity",),
        ("ActivityRegularization", 0.1, 0.2),
        ("Lambda", lambda x: x * x),
        ("RepeatVector", 3),
        ("GroupNormalization", 2),
    ),
    **each_alone(
        IMAGE,
        ("PReLU",),
        ("PReLU", {"shared_axes": (1, 2)}),
        ("Softmax",),
        ("Softmax", 1),
        ("Softmax", (1, 3)),
        ("Permute", (3, 1, 2)),
        ("Rescaling", 0.5, -1),
        ("Rescaling", [1.0, 2.0, 3.0, 4.0], [0.0, 1.0, 0.5, 2.0]),
        ("Normalization",),
        ("Normalization", (1, 3)),
        ("Normalization", None, 2.0, 3.0),
        ("Normalization", -1, [1, 2, 3, 4], [4, 3, 2, 1], True),
        ("Normalization", (1, 3), [1, 2, 3, 4], [4, 3, 2, 1]),
        ("BatchNormalization", 1),
        ("GroupNormalization", -1),
        ("GroupNormalization", 1, {"center": False}),
        ("GroupNormalization", 3, 2, {"scale": False}),
        ("RMSNormalization", (2, 3), 0.1),
        ("UnitNormalization",),
        ("UnitNormalization", (1, 2)),
        ("MaxPooling2D", 3, 2, "same"),
        ("AveragePooling2D", (2, 3), 1),
    ),
    "group and rms normalization": chain(
        IMAGE, ("GroupNormalization", 2), ("PReLU",), ("RMSNormalization",), compiled=True
    ),
    **each_alone(
        SERIES,
        ("Masking", 9.0),
        *((name, 0.3) for name in ("Dropout", "AlphaDropout", "GaussianDropout", "GaussianNoise")),
        ("SpatialDropout1D", 0.3),
        training=False,
    ),
    **each_alone(
        IMAGE, ("SpatialDropout2D", 0.3), ("RandomFlip",), ("RandomTranslation", 0.1, 0.1), training=False
    ),
    **each_alone(VIDEO, ("SpatialDropout3D", 0.3), training=False),
    **each_alone([SERIES, SERIES, (3,)], ("Average",), ("Maximum",), ("Minimum",)),
    **each_alone([SERIES, SERIES], ("Subtract",), ("Dot", 1), ("Dot", -1, True)),
    **each_alone([SERIES, (3,)], ("Dot", (2, 1))),
    **each_alone([(6,), SERIES], ("Dot", 1)),
    **each_alone([VECTOR, VECTOR], ("Dot", -1, True)),
    **each_alone([IMAGE, VIDEO], ("Dot", 3)),
    **{f"{name} of two masks": extreme_of_two_masks(name) for name in ("Maximum", "Minimum")},
    "all steps at once": distributed(
        VIDEO,
        ("Dense", 4),
        ("GroupNormalization", 2),
        ("PReLU", "zeros", None, None, 1),
        ("Permute", (2, 1, 3)),
        ("Softmax", 1),
        ("Reshape", (-1, 8)),
        ("LayerNormalization", 1),
        ("Flatten",),
    ),
    "one step at a time": distributed(
        VIDEO, ("Conv2D", 3, 2), ("GlobalMaxPooling2D",), ("RepeatVector", 2), ("GRU", 2)
    ),
}
