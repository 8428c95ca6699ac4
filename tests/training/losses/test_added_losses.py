"""`scope.add_loss`, `scope.training` and regularizers. Keras's numbers are checked in tests/formats/keras."""

import pickle

import numpy as np
import pytest

import adamas as ad
from adamas import ops
from tests.support.model_files import rewrite


class Adding(ad.Layer):
    def __init__(self, loss):
        self.loss = loss

    def build(self, x, scope):
        scope.add_loss(self.loss(x))
        return x


class Built(ad.Layer):
    def __init__(self, build):
        self.function = build

    def build(self, x, scope):
        return self.function(x, scope)


def penalized():
    dense = ad.Dense(
        2, kernel_regularizer=ad.L1L2(0.1, 0.2), bias_regularizer=lambda b: ((b - [1, 2]) ** 2).sum()
    )
    layers = [dense, Adding(lambda h: (h * h).sum(-1)), Adding(lambda h: h.mean() ** 2)]
    return ad.Sequential([ad.Input((3,)), *layers], seed=0)


def own_losses(weights, x):
    """Return what `penalized` adds, from arrays of NumPy or of PyTorch."""
    kernel, bias = weights
    h = x @ kernel + bias
    on_bias = (bias[0] - 1) ** 2 + (bias[1] - 2) ** 2
    return [(h * h).sum(1).mean(), h.mean() ** 2, (0.1 * abs(kernel) + 0.2 * kernel**2).sum(), on_bias]


def test_added_losses_and_penalties_train_as_in_pytorch(rows, check_epoch):
    def twin(weights, x, y):
        return ((x @ weights[0] + weights[1] - y) ** 2).mean() + sum(own_losses(weights, x))

    check_epoch(penalized(), *rows, twin, loss="mse")


@pytest.mark.slow
def test_every_call_and_every_copy_has_them(rows, tmp_path):
    x, model = rows[0], penalized()
    terms = own_losses(model.get_weights(), x)
    wanted = pytest.approx(sum(terms), rel=1e-5)
    model.save(tmp_path / "model")
    for copy in (ad.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert copy.evaluate(x) == {"loss": wanted}
    assert ad.jit(lambda x: (model(x), model.losses)[1])(x) == pytest.approx(terms, rel=1e-5)
    loss, gradients = model.gradients(x)
    before = model.get_weights()
    assert model.trainer(optimizer=ad.SGD(1)).step(x) == wanted == loss
    for old, new, gradient in zip(before, model.get_weights(), gradients, strict=True):
        np.testing.assert_allclose(old - new, gradient, rtol=1e-5)


@pytest.mark.slow
def test_sample_weights_apply_only_to_a_loss_for_each_row(rows):
    x, model, weights = rows[0], penalized(), np.arange(10.0) - 2
    each_row = (model.predict(x) ** 2).sum(1) @ weights / abs(weights).sum()
    wanted = pytest.approx(each_row + sum(own_losses(model.get_weights(), x)[1:]), rel=1e-5)
    assert model.evaluate(x, sample_weight=weights)["loss"] == wanted
    assert model.fit(x, sample_weight=weights, verbose=False)["loss"] == [wanted]


@pytest.mark.slow
def test_an_inner_model_adds_its_losses_at_each_call_and_its_penalties_once(rows):
    x, inner, given = rows[0], penalized(), ad.Input((3,))
    outer = ad.Model(given, inner(given) + inner(2 * given))
    once, twice = (own_losses(inner.get_weights(), each) for each in (x, 2 * x))
    assert outer.evaluate(x)["loss"] == pytest.approx(sum(once) + sum(twice[:2]), rel=1e-5)
    inner.freeze(inner.layer_names)
    assert outer.evaluate(x)["loss"] == pytest.approx(sum(once[:2] + twice[:2]), rel=1e-5)


def test_a_step_of_ones_own_cannot_drop_them_by_accident(rows):
    model = penalized()
    trainer = ad.Trainer(model)
    with pytest.raises(ad.AdamasError, match=r"Add sum\(model.losses\)"):
        ad.jit(lambda x: trainer.minimize(model(x).mean()))(rows[0])
    with pytest.raises(ad.AdamasError, match=r"Call model\(x\) before"):
        ad.jit(lambda: model.losses)()
    with pytest.raises(ad.AdamasError, match="only in a function under jit"):
        _ = model.losses


def test_a_final_sigmoid_implies_a_loss_only_if_there_are_targets():
    model = ad.Sequential([ad.Input((1,)), Adding(lambda x: x + 3), ad.Activation("sigmoid")])
    assert model.evaluate([[0]]) == {"loss": 3}
    assert model.evaluate([[0]], [1]) == pytest.approx({"loss": 3 + np.log(2)})
    assert model.trainer().step([[0]]) == 3
    assert pickle.loads(pickle.dumps(model)).evaluate([[0]]) == {"loss": 3}
    with pytest.raises(ad.AdamasError, match="Say which loss"):
        penalized().fit(np.ones((1, 3)), np.ones((1, 2)))


def test_added_losses_leave_out_the_padding_at_any_length():
    layers = [
        ad.Masking(),
        Adding(lambda x: (x + 1).sum((1, 2))),
        ad.Rescaling(1, 1, activity_regularizer=ad.L1(10)),
    ]
    model = ad.Sequential([ad.Input((None, 1)), *layers])
    assert model.evaluate(np.array([[1, 2, 0, 0], [4, 0, 0, 0]])[..., None]) == {"loss": 5 + 50}


@pytest.mark.slow
def test_a_layer_is_right_in_both_modes(rows, tmp_path):
    def build(x, scope):
        if scope.training:
            x = ad.Rescaling(2)(x)
            scope.add_loss(x[:, 0])
        h = Adding(lambda h: h[:, 1])(ad.Dense(2)(x))
        return ad.BatchNormalization(momentum=0.5, epsilon=1)(h) + ops.where(scope.training, 10, 20)

    x = rows[0]
    ad.Sequential([ad.Input((3,)), Built(build)], seed=0).save(tmp_path / "model")
    model = ad.load(tmp_path / "model")
    kernel, *_ = model.get_weights()
    assert len(model.weights) == 6
    np.testing.assert_allclose(model.predict(x), x @ kernel / 2**0.5 + 20, rtol=1e-5, strict=False)
    assert model.evaluate(x)["loss"] == pytest.approx((x @ kernel)[:, 1].mean(), rel=1e-5)
    history = model.fit(x, loss=lambda outputs: outputs, optimizer=ad.SGD(0), verbose=False)
    assert history["loss"] == pytest.approx(
        [10 + 2 * x[:, 0].mean() + (2 * x @ kernel)[:, 1].mean()], rel=1e-5
    )
    np.testing.assert_allclose(model.get_weights()[4], (2 * x @ kernel).mean(0), rtol=1e-5)


@pytest.mark.slow
def test_what_only_training_uses_does_not_hinder_an_export(tmp_path):
    def build(x, scope):
        scope.add_loss(x.mean())
        return x + ops.random_normal(x.shape) if scope.training else 2 * x

    model = ad.Sequential([ad.Input((1,)), Built(build)])
    model.export(tmp_path / "model.c", jacobian=True)
    model.export(tmp_path / "model.onnx")
    assert b"Random" not in (tmp_path / "model.onnx").read_bytes()
    assert ad.load(tmp_path / "model.onnx").predict([3]) == model.predict([3]) == 6


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("weights", {"regularizer": []}, "cannot be the regularizer"),
        (
            "weights",
            {"regularizer": [{"op": "random_normal", "inputs": [], "shape": [], "stream": 0}]},
            "alone",
        ),
        ("layers", {"losses": [0]}, "one number or one for each row"),
    ],
)
def test_an_altered_file_is_refused(part, change, message, tmp_path):
    penalized().save(tmp_path / "model")
    rewrite(tmp_path / "model", lambda _, network, __: network[part][0].update(change))
    with pytest.raises(ad.AdamasError, match=message):
        ad.load(tmp_path / "model")


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (lambda: Adding(lambda x: x), r"has shape \(rows, 3\). Take its sum or its mean"),
        (lambda: Adding(lambda x: 1.0), "but is 1.0"),
        (lambda: Adding(lambda x: x.sum() / (x.shape[0] - 1)), "number of rows is not known"),
        (lambda: Built(lambda x, scope: x if scope.training else x[:, :1]), "same shapes"),
        (lambda: Built(lambda x, scope: ad.Dense(3)(x) if scope.training else x), "Create them in __init__"),
        (
            lambda: Built(lambda x, s: s.weight("w", (3,), regularizer=lambda w: (w * x).sum())),
            "weight alone",
        ),
        (lambda: ad.Dense(1, kernel_regularizer="l3"), "no regularizer 'l3'"),
        (lambda: ad.Dense(1, kernel_regularizer=0.01), "such as L2"),
        (lambda: ad.Dense(1, kernel_regularizer=lambda w: w), "must return one number"),
        (lambda: ad.Dense(1, kernel_regularizer=ad.L2(-1)), "l2 must be a finite number of at least 0"),
    ],
)
def test_mistakes_are_named(layer, message):
    with pytest.raises(ad.AdamasError, match=message):
        ad.Sequential([ad.Input((3,)), layer()])


@pytest.mark.parametrize("count", [lambda x: x.size, lambda x: -x.shape[0], lambda x: x.shape[0]])
def test_a_layer_cannot_count_its_rows(count):
    with pytest.raises(ad.AdamasError, match=r"not known until the network runs.*ops\.mean"):
        ad.Sequential([ad.Input((3,)), Adding(lambda x: x.sum() / count(x))])


@pytest.mark.parametrize(
    "layers",
    [
        lambda: [ad.Dense(2, "softmax", activity_regularizer="l1")],
        lambda: [ad.Dense(2), Adding(lambda x: x.mean()), ad.Dense(2, "softmax")],
    ],
)
def test_a_forgotten_y_is_refused_unless_added_losses_reach_every_weight(layers, rows, tmp_path):
    ad.Sequential([ad.Sequential([ad.Input((3,)), *layers()])]).save(tmp_path / "model")
    with pytest.raises(ad.AdamasError, match="y is missing"):
        ad.load(tmp_path / "model").fit(rows[0])


@pytest.mark.slow
def test_penalties_alone_train_when_that_is_asked_for(rows):
    model = ad.Sequential([ad.Input((3,)), ad.Dense(2, activity_regularizer=ad.L2(1))])
    with pytest.raises(ad.AdamasError, match='alone, use "none"'):
        model.fit(rows[0])
    model.fit(rows[0], loss="none", verbose=False)
    assert model.evaluate(rows[0])["loss"] == pytest.approx((model.predict(rows[0]) ** 2).sum() / 10)
