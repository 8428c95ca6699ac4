import itertools
from collections import Counter

import numpy as np
import pytest

from adamas import AdamasError, keras
from keras_adamas import GradientTape

ops = keras.ops
CORNERS = np.array([[-7, -1, -0.5, -0.3, 0, 0.5], [0.75, 1, 2.5, 4, 6, 9]], "float32")
PROBABILITIES = np.array([[0.2, 0.3, 0.4], [0.7, 0.25, 0.05]], "float32")
FIRST = {"data_format": "channels_first"}


def test_activations_match_jax_at_their_corners_too(jax_backend, run_on_jax):
    import jax

    plain = "relu relu6 sigmoid tanh tanh_shrink softplus softsign silu log_sigmoid leaky_relu hard_sigmoid"
    plain += " hard_silu selu gelu hard_tanh hard_shrink soft_shrink sparse_plus sparse_sigmoid log_softmax"
    cases = [(name, ()) for name in plain.split()]
    cases += [
        ("elu", (0.5,)),
        ("elu", (CORNERS,)),
        ("celu", (2.0,)),
        ("gelu", (False,)),
        ("threshold", (0.5, 3.0)),
    ]
    cases += [("softmax", (0,)), ("softmax", (None,)), ("soft_shrink", (1.0,)), ("glu", ())]
    functions = [lambda x, n=name, a=args: getattr(jax_backend.ops.nn, n)(x, *a) for name, args in cases]
    expected = run_on_jax(
        lambda x: [(f(x), jax.grad(lambda x, f=f: (f(x) ** 2 + f(x)).sum())(x)) for f in functions], CORNERS
    )
    for (name, args), (y, slope) in zip(cases, expected, strict=True):
        x = keras.Variable(CORNERS)
        with GradientTape() as tape:
            found = getattr(keras.src.backend.ops.nn, name)(x, *args)
            total = ops.sum(found * found + found)
        np.testing.assert_allclose(found, y, rtol=1e-5, atol=1e-6, err_msg=name)
        np.testing.assert_allclose(tape.gradient(total, x), slope, rtol=1e-4, atol=1e-5, err_msg=name)


def case(name, *operands, **settings):
    return pytest.param(name, operands, settings, id=name)


PADDING = np.arange(5) < np.array([[3], [5]])

CASES = [
    case("sparsemax", (4, 3), axis=0),
    case("conv", (2, 9, 3), (3, 3, 4), strides=2, padding="same"),
    case("conv", (2, 4, 7, 6), (3, 2, 2, 6), dilation_rate=(2, 1), padding="same", **FIRST),
    case("conv", (1, 4, 4, 16), (2, 2, 8, 16)),
    case("conv", (2, 4, 5, 4, 2), (2, 3, 2, 2, 3), strides=(2, 1, 1), padding="same"),
    case("depthwise_conv", (2, 6, 5, 3), (3, 3, 3, 2), strides=2, padding="same"),
    case("separable_conv", (2, 3, 8), (3, 3, 2), (1, 6, 4), dilation_rate=2, **FIRST),
    case("conv_transpose", (2, 5, 3), (2, 4, 3), strides=3),
    case("conv_transpose", (2, 3, 4, 2), (3, 4, 3, 2), strides=2, padding="same", output_padding=1),
    case("conv_transpose", (1, 2, 2, 3, 2), (2, 3, 2, 3, 2), strides=2, padding="same", **FIRST),
    case("max_pool", (2, 7, 3), pool_size=3, strides=2, padding="same"),
    case("max_pool", (2, 2, 4, 5, 4), pool_size=2, strides=(1, 2, 2), **FIRST),
    case("average_pool", (2, 5, 6, 2), pool_size=(3, 2), strides=2, padding="same"),
    case("adaptive_max_pool", (2, 7, 5, 2), output_size=(3, 2)),
    case("adaptive_average_pool", (2, 3, 7), output_size=4, **FIRST),
    case("adaptive_average_pool", (2, 4, 6, 2), output_size=2),
    case("batch_normalization", (4, 3, 2), (3,), PROBABILITIES[0], 1, (3,), (3,)),
    case("categorical_crossentropy", (3, 4), (3, 4), from_logits=True, axis=0),
    case("categorical_crossentropy", (2, 3), PROBABILITIES),
    case("sparse_categorical_crossentropy", np.array([[1], [2]]), (2, 3), from_logits=True),
    case("sparse_categorical_crossentropy", np.array([1, 0]), PROBABILITIES),
    case("binary_crossentropy", (2, 3), (2, 3), from_logits=True),
    case("binary_crossentropy", (2, 3), PROBABILITIES),
    case("one_hot", np.array([[0, 2], [-1, 7]]), 3, axis=1, dtype="int32"),
    case("multi_hot", np.array([[0, 2, 2], [1, 1, 1]]), 4, dtype="float32"),
    case("ctc_loss", np.array([[1, 1, 2], [3, 2, 0], [0, 0, 0]]), (3, 6, 4), [3, 2, 0], [6, 4, 2]),
    case("unfold", (2, 2, 5, 6), kernel_size=(2, 3), dilation=(2, 1), padding=1, stride=2),
    case("fold", (2, 12, 15), output_size=(4, 5), kernel_size=(2, 3), padding=(0, 1)),
    case("depth_to_space", (2, 8, 2, 3), block_size=2, **FIRST),
    case("space_to_depth", (2, 4, 6, 2), block_size=2),
    case("psnr", (2, 3), (2, 3), 2.0),
    case("dot_product_attention", (2, 3, 4, 2), (2, 5, 2, 2), (2, 5, 2, 2), (4, 3, 5), is_causal=True),
    case(
        "dot_product_attention",
        *[(2, 5, 2, 3)] * 3,
        mask=~PADDING[:, None, None, :] | np.eye(5, k=2, dtype=bool),
        is_causal=True,
        scale=0.3,
    ),
]


@pytest.mark.parametrize(("name", "operands", "settings"), CASES)
def test_values_and_gradients_match_jax(agrees_with_jax, name, operands, settings):
    agrees_with_jax(f"nn.{name}", *operands, **settings)


@pytest.mark.parametrize("axes", [(0, 1), (0, 2)])
def test_normalizing_by_the_moments_of_a_batch(jax_backend, run_on_jax, axes):
    import jax

    def loss(nn, x):
        y = nn.batch_normalization(x, *nn.moments(x, axes), axis=3 - sum(axes))
        return (y * y * y).sum()

    numbers = np.random.default_rng(0).normal(5, size=(4, 3, 2)).astype("float32")
    expected, slope = run_on_jax(jax.value_and_grad(lambda x: loss(jax_backend.ops.nn, x)), numbers)
    x = keras.Variable(numbers)
    with GradientTape() as tape:
        found = loss(ops.nn, x)
    np.testing.assert_allclose(found, expected, rtol=1e-4)
    np.testing.assert_allclose(tape.gradient(found, x), slope, atol=1e-4)


def test_a_cross_entropy_of_an_activation_is_computed_from_its_logits():
    z = ops.convert_to_tensor([[0.0, 200.0]])
    assert ops.categorical_crossentropy([[1.0, 0.0]], ops.softmax(z)).tolist() == [200]
    assert ops.sparse_categorical_crossentropy([0], ops.softmax(z)).tolist() == [200]
    assert ops.binary_crossentropy([[1.0, 0.0]], ops.sigmoid(z))[0, 1] == 200


@pytest.mark.parametrize("label", [3, -1, 1.5])
def test_a_label_outside_the_classes_is_an_error(label):
    with pytest.raises(AdamasError, match="labels start at 1"):
        ops.sparse_categorical_crossentropy([0, label], PROBABILITIES).numpy()


def test_a_bad_argument_is_a_value_error_that_says_what_to_do():
    with pytest.raises(ValueError, match='padding="same"') as caught:
        ops.conv(np.ones((1, 2, 2, 1), "float32"), np.ones((3, 3, 1, 1), "float32"))
    assert isinstance(caught.value, AdamasError)


def test_greedy_decoding_merges_repeats_and_drops_blanks():
    scores = 2 * np.eye(3, dtype="float32")[[[1, 1, 0, 1, 2], [0, 2, 2, 1, 1]]]
    paths, totals = ops.ctc_decode(scores, [5, 3])
    assert paths.tolist() == [[[1, 1, 2, -1, -1], [2, -1, -1, -1, -1]]]
    assert totals.tolist() == [[-10], [-6]]


def test_beam_search_finds_the_likeliest_labels():
    probabilities, totals = np.random.default_rng(0).dirichlet([1] * 3, 5), Counter()
    for steps in itertools.product(range(3), repeat=4):
        labels = tuple(label for label, _ in itertools.groupby(steps) if label != 1)
        totals[labels] += probabilities[range(4), steps].prod()
    paths, scores = ops.ctc_decode(np.log([probabilities]), [4], "beam_search", top_paths=3, mask_index=1)
    expected_paths, expected = zip(*totals.most_common(3), strict=True)
    assert tuple(tuple(path[path >= 0]) for path in np.array(paths)[:, 0]) == expected_paths
    np.testing.assert_allclose(np.exp(scores)[0], expected, rtol=1e-5)
