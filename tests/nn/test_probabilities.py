"""Outputs that are provably probabilities are scored as such, and are never squashed a second time."""

import numpy as np
import pytest

import adamas as ad
from adamas import ops
from adamas.nn import probabilities
from adamas.nn.assembly import assemble


def sigmoid(x):
    return ad.Dense(1, "sigmoid")(x)


def softmax(x):
    return ad.Dense(3, "softmax")(x)


def gated(x, head):
    gate = sigmoid(x)
    return gate * head(x) + (1 - gate) * head(x)


def experts(x, head):
    weights = ad.Dense(3, "softmax")(x)
    return weights[:, :1] * head(x) + weights[:, 1:2] * head(x) + head(x) * weights[:, 2:]


def weighted(x, head):
    a, b = sigmoid(x), sigmoid(x)
    return (a * head(x) + b * head(x)) / (a + b)


def graph(function, shape=(2,)):
    return assemble(x := ad.Input(shape), function(x)).network.outputs[0].value


@pytest.mark.parametrize(("head", "kind"), [(sigmoid, "sigmoid"), (softmax, "softmax")])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, head: (head(x) + head(x)) / 2,
        lambda x, head: ad.Rescaling(1 / 3)(ad.Add()([head(x), head(x), head(x)])),
        lambda x, head: 0.3 * head(x) + 0.7 * head(x),
        lambda x, head: ops.sqrt(head(x) * head(x)),
        lambda x, head: ops.maximum(head(x), head(x)),
        lambda x, head: ops.where(x[:, :1] > 0, head(x), head(x)),
        lambda x, head: ops.concatenate([head(x)[:, None], head(x)[:, None]], 1).mean(1),
        lambda x, head: ops.clip(head(x) + head(x), 0, 1),
        gated,
        experts,
        weighted,
    ],
)
def test_blends_of_heads_are_probabilities(function, head, kind):
    assert probabilities.final_activation(graph(lambda x: function(x, head))) == kind


@pytest.mark.parametrize(("head", "kind"), [(sigmoid, "sigmoid"), (softmax, "softmax")])
@pytest.mark.parametrize("length", [7, None])
@pytest.mark.parametrize("start", [lambda x: x, ad.Masking()])
def test_averages_over_time_are_probabilities(start, length, head, kind):
    for function in (
        lambda h: ad.GlobalAveragePooling1D()(head(h)),
        lambda h: ad.GlobalMaxPooling1D()(ad.MaxPooling1D(3)(head(h))),
        lambda h: ad.AveragePooling1D(3)(head(h)).mean(1),
        lambda h: head(h)[:, -1],
        lambda h: ops.sum(ops.softmax(ad.Dense(1)(h), 1) * head(h), 1),
    ):
        assert probabilities.final_activation(graph(lambda x: function(start(x)), (length, 2))) == kind  # noqa: B023


@pytest.mark.parametrize(
    ("function", "kind", "is_bounded"),
    [
        (lambda x: 1 - sigmoid(x), "sigmoid", True),
        (lambda x: softmax(x)[:, 1:2], "sigmoid", True),
        (lambda x: ops.concatenate([1 - (p := sigmoid(x)), p], -1), "softmax", True),
        (lambda x: ops.exp(x) / ops.exp(x).sum(-1, keepdims=True), "softmax", True),
        (lambda x: ops.clip(x, 0, 1), None, True),
        (lambda x: 1 / (1 + ops.exp(-x)), None, True),
        (lambda x: (ops.tanh(x) + 1) / 2, None, True),
        (lambda x: ops.exp(x - ops.log(ops.exp(x).sum(-1, keepdims=True))), None, True),
        (ops.silu, None, False),
        (ops.tanh, None, False),
        (lambda x: ops.log(softmax(x)), None, False),
        (lambda x: ad.Dense(1)(sigmoid(x)), None, False),
        (lambda x: sigmoid(x) * sigmoid(x) + sigmoid(x) * sigmoid(x), None, False),
        (lambda x: x / x.sum(-1, keepdims=True), None, False),
    ],
)
def test_other_outputs(function, kind, is_bounded):
    value = graph(function)
    assert probabilities.final_activation(value) == kind
    assert probabilities.bounds(value).are_probabilities == is_bounded


X = np.array([[2.0, 1], [-1, -3], [3, -1], [-2, 0.5]])


@pytest.mark.slow
def test_the_mean_of_two_sigmoids_is_scored_as_probabilities():
    x, y = ad.Input((2,)), np.array([1, 0, 1, 0])
    model = ad.Model(x, (ops.sigmoid(x[:, :1]) + ops.sigmoid(x[:, 1:])) / 2)
    p = (1 / (1 + np.exp(-X))).mean(1)
    loss = -np.log(np.where(y, p, 1 - p)).mean()
    assert model.evaluate(X, y, metrics=["accuracy", "f1"]) == pytest.approx(
        {"loss": loss, "accuracy": 1, "f1": 1}
    )
    table = model.predict_table({"a": X[:, 0], "b": X[:, 1]}).collect()
    assert table["prediction"].to_list() == y.tolist()
    np.testing.assert_allclose(table["probability_1"], p, rtol=1e-5)


def test_a_product_of_softmaxes_is_normalized_by_the_loss():
    x = ad.Input((2,))
    model, p = ad.Model(x, ops.softmax(x) * ops.softmax(x)), np.exp(2 * X)
    loss = -np.log(p[:, 0] / p.sum(1)).mean()
    assert model.evaluate(X, [0] * 4)["loss"] == pytest.approx(loss, rel=1e-5)


@pytest.mark.parametrize(
    ("function", "loss", "message"),
    [
        (lambda x: ad.Activation("softmax")(softmax(x)), None, "softmax of a softmax"),
        (lambda x: ops.softmax(ad.Dropout(0.1)(softmax(x) + softmax(x))), None, "softmax of a softmax"),
        (lambda x: ad.Dense(3)(ops.softmax(softmax(x))), "mse", "softmax of a softmax"),
        (softmax, lambda y, p: -y * ops.log(ops.softmax(p)), "softmax of a softmax"),
        (lambda x: softmax(x) + softmax(x), "cross_entropy", "apply a softmax to a softmax"),
        (lambda x: ops.sigmoid((sigmoid(x) + sigmoid(x)) / 2), None, "sigmoid of a sigmoid"),
        (lambda x: sigmoid(x) + sigmoid(x), "binary_cross_entropy", r"ops.clip\(p, 0, 1\)"),
    ],
)
def test_training_through_a_second_activation_is_refused(function, loss, message):
    model = ad.Model(x := ad.Input((2,)), function(x))
    for call in (model.fit, model.gradients, lambda *_, loss: model.trainer(loss=loss)):
        with pytest.raises(ad.AdamasError, match=message):
            call(X, [0, 1, 0, 1], loss=loss)


def test_a_loss_may_sharpen_probabilities_about_a_threshold():
    model = ad.Model(x := ad.Input((2,)), sigmoid(x))
    loss, _ = model.gradients(X, [0, 0, 0, 0], loss=lambda y, p: ops.sigmoid(10 * (p - 0.5)))
    assert loss == pytest.approx(np.mean(1 / (1 + np.exp(5 - 10 * model.predict(X)))), rel=1e-5)


def test_a_second_softmax_can_be_scored_and_frozen_below_a_head():
    layers = [ad.Input((2,)), ad.Dense(3, "softmax"), ad.Activation("softmax", name="again")]
    model = ad.Sequential(layers, seed=0)
    assert model.evaluate(X, [0] * 4)["loss"] == pytest.approx(-np.log(model.predict(X)[:, 0]).mean())
    tuned = model.with_head([ad.Dense(1)], after="again", freeze=True)
    assert len(tuned.gradients(X, X[:, 0], loss="mse")[1]) == 2


@pytest.mark.parametrize(("head", "kind"), [(sigmoid, "sigmoid"), (softmax, "softmax")])
def test_resized_probabilities_are_probabilities_unless_the_filter_overshoots(head, kind):
    for layer in (ad.UpSampling2D(), ad.Resizing(5, 3, antialias=True), ad.CenterCrop(3, 3)):
        assert probabilities.final_activation(graph(lambda x, f=layer: f(head(x)), (None, None, 2))) == kind
    x = ad.Input((2, 2, 2))
    model = ad.Model(x, ad.UpSampling2D(interpolation="bicubic")(head(x)))
    loss = "binary_crossentropy" if kind == "sigmoid" else "sparse_categorical_crossentropy"
    with pytest.raises(ad.AdamasError, match="may leave the range 0 to 1"):
        model.evaluate(np.zeros((1, 2, 2, 2)), np.zeros((1, 4, 4), int), loss=loss)
