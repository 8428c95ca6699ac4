"""Dense layers, initializers, and the arguments that all layers take."""

import inspect
import re

import numpy as np
import pytest

import adamas as ad
from tests.support import networks

PUBLIC_CLASSES = [
    name
    for name in ad.__all__
    if getattr(getattr(ad, name), "__module__", "").startswith(
        ("adamas.nn.layer", "adamas.nn.optimization.optimizers", "adamas.nn.optimization.schedules")
    )
]


@pytest.mark.parametrize("name", PUBLIC_CLASSES)
def test_help_describes_each_argument_in_short_types(name):
    cls = getattr(ad, name)
    signature = inspect.signature(cls)
    assert "adamas." not in str(signature)
    for argument in signature.parameters.keys() - {"name", "trainable", "activity_regularizer"}:
        assert re.search(rf" {argument}(, \w+)*: ", cls.__doc__)


def test_summary_gives_shapes_and_counts_and_leaves_names_as_text(capsys):
    layers = [
        ad.Conv2D(4, 3),
        ad.MaxPooling2D(),
        ad.Flatten(),
        ad.Dense(5, name="[red]x"),
        ad.Dense(2),
        ad.Dense(1),
    ]
    ad.Sequential([ad.Input((8, 6, 2)), *layers]).summary()
    assert [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()[2:]] == [
        "input Input (rows, 8, 6, 2) 0",
        "conv2d Conv2D (rows, 6, 4, 4) 76",
        "max_pooling2d MaxPooling2D (rows, 3, 2, 4) 0",
        "flatten Flatten (rows, 24) 0",
        "[red]x Dense (rows, 5) 125",
        "dense Dense (rows, 2) 12",
        "dense_1 Dense (rows, 1) 3",
        "total 216",
    ]


@pytest.mark.parametrize(
    ("name", "variance"),
    [
        ("glorot_uniform", 2 / (9 * 120)),
        ("glorot_normal", 2 / (9 * 120)),
        ("he_normal", 2 / 360),
        ("lecun_uniform", 1 / 360),
    ],
)
def test_weights_start_with_kerass_layout_and_variance(name, variance):
    kernel, bias = ad.Sequential(
        [ad.Input((5, 5, 40)), ad.Conv2D(80, 3, kernel_initializer=name)], seed=0
    ).get_weights()
    assert (kernel.shape, kernel.dtype, bias.tolist()) == ((3, 3, 40, 80), np.float32, [0] * 80)
    assert (kernel**2).mean() == pytest.approx(variance, rel=0.03)
    assert np.abs(kernel).max() < 2.3 * variance**0.5


def test_the_seed_decides_the_weights():
    assert networks.same_weights(networks.classifier(3), networks.classifier(3))
    assert not networks.same_weights(networks.classifier(3), networks.classifier(4))
    assert not networks.same_weights(networks.classifier(None), networks.classifier(None))


def test_a_layer_used_twice_shares_its_weights():
    layer = ad.Dense(1, use_bias=False)
    model = ad.Sequential([ad.Input((1,)), layer, layer])
    model.set_weights([[[3.0]]])
    loss, (gradient,) = model.gradients([[2.0]], [0.0], loss="mae")
    assert (loss, gradient.item()) == (18, 12)


def test_dropout_drops_its_share_in_training_only():
    model = ad.Sequential(
        [ad.Input((1,)), ad.Dense(4000, kernel_initializer="ones"), ad.Dropout(0.25)], seed=0
    )
    assert (model.predict([[1.0]]) == 1).all()
    loss, (_, gradient) = model.gradients([[1.0]], np.zeros((1, 4000)), loss="mae")
    assert np.unique(gradient * 4000) == pytest.approx([0, 4 / 3])
    assert (gradient == 0).mean() == pytest.approx(0.25, abs=0.02)
    assert loss == pytest.approx(gradient.sum(), rel=1e-4), "the backward pass must draw the same mask"


def test_an_activation_may_be_any_function_of_ops():
    assert networks.identity(1, lambda x: x * x + 1).predict([[3.0]]).item() == 10


def test_kerass_other_arguments_are_taken_where_they_ask_for_nothing():
    layer = ad.Conv2D(
        2, (1, 1), data_format="channels_last", groups=1, kernel_regularizer=None, trainable=True
    )
    assert ad.Sequential([ad.Input(shape=[2, 2, 1]), layer]).count_params() == 4


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (
            lambda: ad.Dense(4, lora_rank=4),
            "Dense does not support the argument lora_rank",
        ),
        (lambda: ad.Dense(4, input_shape=(3,)), r"input_shape. Start the list of layers with Input"),
        (lambda: ad.Conv2D(4, 3, groups=3), "4 filters cannot be shared equally by 3 groups"),
        (lambda: ad.Conv2D(4, 3, data_format="channels_first"), "always channels-last"),
        (lambda: ad.Adam(lr=0.1), "It is called learning_rate"),
        (lambda: ad.Dense(), "Dense missing 1 required positional argument: 'units'"),
        (lambda: ad.Dense(0), "Dense: units must be a whole number of at least 1, but is 0"),
        (lambda: ad.Dense(2.5), "but is 2.5"),
        (lambda: ad.Dense(2, "rleu"), "no activation 'rleu'. The choices are .*\"relu\""),
        (lambda: ad.Dense(2, name="a\nb"), "printable"),
        (lambda: ad.Conv2D(2, (3, 3, 3)), "kernel_size must be"),
        (lambda: ad.Conv2D(2, 3, padding="full"), "no padding 'full'"),
        (lambda: ad.MaxPooling2D(2, strides=0), "strides must be"),
        (lambda: ad.Dropout(1), "below 1"),
        (lambda: ad.Rescaling(float("nan")), "scale must be a finite number"),
        (lambda: ad.Input(5), r"such as \(28, 28, 1\)"),
        (lambda: ad.Input((3, 0)), "positive whole numbers"),
        (lambda: ad.SGD(-1), "learning_rate must be"),
        (lambda: ad.Adam(beta_2=1), "beta_2 must be"),
        (lambda: ad.Sequential([ad.Dense(1)]), "starts with Input"),
        (lambda: ad.Sequential([ad.Input((2,)), ad.Dense]), "Item 1 of the list"),
        (lambda: ad.Sequential([ad.Input((2,))], seed=-1), "seed must be"),
        (lambda: ad.Sequential([ad.Input((2,)), ad.Dense(1, name="a"), ad.Dense(1, name="a")]), "Two layers"),
        (lambda: ad.Sequential([ad.Input((2,)), ad.Dense(1, "softmax")]), 'one "sigmoid" output'),
        (lambda: ad.Sequential([ad.Input((28, 28)), ad.Conv2D(1, 3)]), "Layer 1 .*Conv2D.*channel axis"),
        (
            lambda: ad.Sequential([ad.Input((2, 9, 1)), ad.Conv2D(1, 3)]),
            r"3x3 pixels does not fit .*\(rows, 2, 9, 1\)",
        ),
        (
            lambda: ad.Sequential([ad.Input((2,)), ad.Dense(2, lambda x: ad.ops.sum(x, -1))]),
            r"shape \(rows, 2\)",
        ),
        (lambda: ad.Sequential([ad.Input((10**6,)), ad.Dense(10**6)]), "4,000.0 GB"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ad.AdamasError, match=message):
        mistake()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: w[:3], r"4 arrays, but got 3. In order, they are: dense/kernel \(4, 8\)"),
        (lambda w: [*w[:2], w[2].T, w[3]], r"dense_1/kernel must have shape \(8, 3\), but has \(3, 8\)"),
        (lambda w: [*w[:3], [0, np.nan, 0]], "dense_1/bias holds a value that is not finite"),
        (lambda w: [*w[:3], [0, 1e300, 0]], "not finite in float32"),
    ],
)
def test_set_weights_changes_all_or_nothing(change, message):
    model = networks.classifier()
    with pytest.raises(ad.AdamasError, match=message):
        model.set_weights(change(networks.classifier(1).get_weights()))
    assert networks.same_weights(model, networks.classifier())


def test_weights_are_copied_in_and_out():
    model, weights = networks.classifier(), networks.classifier(1).get_weights()
    model.set_weights(weights)
    weights[0][:] = model.get_weights()[2][:] = 0
    assert networks.same_weights(model, networks.classifier(1))
