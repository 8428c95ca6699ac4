"""The built-in losses, users' own, and the targets that each refuses."""

import math
import pickle

import numpy as np
import pytest

import adamas as ad
from tests.support.networks import identity


def test_losses_never_broadcast():
    assert identity().evaluate([[1], [2], [3]], [1, 2, 3], loss="mse") == {"loss": 0}
    with pytest.raises(ad.AdamasError, match=r"y has shape \(3,\), but .* shape \(rows, 3\)"):
        identity(3).evaluate(np.eye(3), [1, 2, 3], loss="mse")


@pytest.mark.parametrize("activation", ["softmax", None])
def test_cross_entropy_is_exact_where_probabilities_underflow(activation):
    loss, (_, gradient) = identity(3, activation).gradients([[500, 0, -500]], [2], loss="cross_entropy")
    assert (loss, gradient.tolist()) == (1000, [1, 0, -1])


@pytest.mark.parametrize("activation", ["sigmoid", None])
@pytest.mark.parametrize(
    ("logit", "target", "loss", "gradient"),
    [(500, 0, 500, 1), (0, 1, math.log(2), -0.5), (30, 1, math.exp(-30), -math.exp(-30))],
)
def test_binary_cross_entropy_is_exact_at_zero_and_far_out(activation, logit, target, loss, gradient):
    result, (_, found) = identity(1, activation).gradients([[logit]], [target], loss="binary_cross_entropy")
    assert (result, found.item()) == pytest.approx((loss, gradient), rel=1e-6, abs=0)


@pytest.mark.parametrize(
    "y", [[2, 0], [[2], [0]], [2.0, 0.0], np.eye(3, dtype=np.int32)[[2, 0]], np.eye(3, dtype=bool)[[2, 0]]]
)
def test_labels_and_one_hot_rows_mean_the_same(y):
    results = identity(3, "softmax").evaluate(
        np.log([[0.1, 0.2, 0.7], [0.3, 0.6, 0.1]]), y, metrics=["accuracy"]
    )
    assert results == pytest.approx({"loss": -math.log(0.7 * 0.3) / 2, "accuracy": 0.5})


def test_each_position_of_a_row_can_have_a_label():
    model = ad.Sequential([ad.Input((2, 2)), ad.Dense(2, "softmax")])
    model.set_weights([np.eye(2), np.zeros(2)])
    results = model.evaluate(np.log([[[0.9, 0.1], [0.8, 0.2]]]), [[0, 1]], metrics=["accuracy"])
    assert results == pytest.approx({"loss": -math.log(0.9 * 0.2) / 2, "accuracy": 0.5})


def test_of_equal_outputs_only_the_first_counts_as_predicted():
    assert identity(3, "softmax").evaluate(np.zeros((3, 3)), [0, 1, 2], metrics=["accuracy"])[
        "accuracy"
    ] == pytest.approx(1 / 3)


@pytest.mark.parametrize("activation", ["sigmoid", None])
def test_binary_accuracy_splits_at_even_odds(activation):
    results = identity(1, activation).evaluate(
        [0.2, -0.2, 0.3, -4], [1, 0, 0, 0], loss="binary_cross_entropy", metrics=["accuracy"]
    )
    assert results["accuracy"] == 0.75


def test_a_users_loss_takes_targets_then_outputs_and_sees_its_closure_change():
    model, power = identity(2), 2

    def loss(targets, outputs):
        return targets * outputs**power

    assert model.evaluate([[2, 3]], [[1, 10]], loss=loss) == {"loss": 47}
    power = 3
    assert model.gradients([[2, 3]], [[1, 10]], loss=loss)[1][1].tolist() == [6, 135]
    assert model.evaluate([[2, 3]], [[1, 10]], loss=loss) == {"loss": 139}


@pytest.mark.parametrize(
    ("outputs", "activation", "loss", "y", "message"),
    [
        (
            3,
            "softmax",
            None,
            [1, 2, 3],
            "Row 2 has label 3, .* 3 outputs, for labels 0 to 2. Do your labels start at 1",
        ),
        (3, "softmax", None, [0, -1, 2], "Row 1 has label -1"),
        (3, "softmax", None, [0, 1, 2**32], "Row 2 has label 4294967296"),
        (3, "softmax", None, [0, 1.5, 2], "Row 1 has label 1.5, but labels are whole numbers"),
        (3, "softmax", None, [0, np.nan, 2], "Row 1 has label nan"),
        (3, "softmax", None, [0, np.inf, 2], "Row 1 has label inf"),
        (3, "softmax", None, ["a", "b", "c"], "y must be an array of real numbers, but holds text"),
        (3, "softmax", None, [0, 1], r"x has 3 rows, but y has shape \(2,\)"),
        (3, "softmax", None, np.eye(4)[:3], r"\(3, 4\), but .* \(rows, 3\).* or \(rows,\) for labels"),
        (3, "softmax", None, [[1, 0, 0], [1, 1, 0], [0, 0, 1]], "Row 1 of y sums to 2"),
        (1, "sigmoid", None, [1, 2, 1], "Row 1 has target 2, .* Recode the two labels as 0 and 1"),
        (1, "sigmoid", None, [-1, 1, 1], "Row 0 has target -1"),
        (1, None, "mse", [1, 2, np.inf], "Row 2 of y holds inf"),
        (1, None, "cross_entropy", [0, 0, 0], 'use loss="binary_cross_entropy"'),
        (3, "sigmoid", "cross_entropy", [0, 1, 2], "ends in a sigmoid"),
        (3, "softmax", "binary_cross_entropy", np.eye(3), 'ends in a softmax. Use loss="cross_entropy"'),
        (1, None, None, [1, 2, 3], "Say which loss"),
        (1, None, "hinge", [1, 2, 3], "no loss 'hinge'"),
        (1, None, lambda y, outputs: 1.0, [1, 2, 3], "must return a value"),
    ],
)
def test_targets_and_losses_that_cannot_be_meant_are_refused(outputs, activation, loss, y, message):
    model = identity(outputs, activation)
    for call in (model.fit, model.evaluate, model.gradients):
        with pytest.raises(ad.AdamasError, match=message):
            call(np.ones((3, outputs)), y, loss=loss)


@pytest.mark.parametrize("last", [ad.Dropout(0.1), ad.Rescaling(2, 1)])
def test_probabilities_are_never_taken_for_logits(last):
    model = ad.Sequential([ad.Input((2,)), ad.Dense(2, "softmax"), last])
    with pytest.raises(ad.AdamasError, match="softmax to come last"):
        model.fit(np.eye(2), [0, 1], loss="cross_entropy")


def test_comparisons_in_a_users_loss_are_elementwise():
    def masked(targets, outputs):
        return ((targets != -999) & ~(targets == outputs) | (targets > 50)) * 1

    assert identity().evaluate([1, 2, 3, 99], [-999, 2, 5, 99], loss=masked) == {"loss": 0.5}


def test_a_fractional_power_has_a_gradient_at_zero():
    loss, (_, gradient) = identity().gradients([0, 4], [0, 0], loss=lambda _, outputs: outputs**1.5)
    assert (loss, gradient.item()) == pytest.approx((4, 1.5))


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda y, p: np.abs(y - p), "not NumPy"),
        (lambda y, p: (y - p).median(), "no attribute 'median'"),
        (lambda y, p: p[0], "is the rows"),
    ],
)
def test_mistakes_in_a_users_loss_are_named(loss, message):
    with pytest.raises(ad.AdamasError, match=message):
        identity().evaluate([1, 2], [1, 2], loss=loss)


def test_a_users_loss_moves_with_the_model_and_is_asked_for_after_saving(tmp_path):
    def loss(targets, outputs):
        return abs(targets - outputs)

    model, data = identity(2, "softmax"), ([[0, 0]], [[1, 0]])
    model.fit(*data, loss=loss, optimizer=ad.SGD(0), metrics=["accuracy"], verbose=False)
    assert model.to("cpu").evaluate(*data) == {"loss": 0.5, "accuracy": 1}
    model.save(tmp_path / "model")
    for copy in (ad.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        with pytest.raises(ad.AdamasError, match="Pass it as loss="):
            copy.evaluate(*data)
        assert copy.evaluate(*data, loss=loss) == {"loss": 0.5, "accuracy": 1}


def test_a_regression_has_no_accuracy():
    with pytest.raises(ad.AdamasError, match=r"Row 0 has target 7.*metrics=\[\]"):
        identity().evaluate([1, 2], [7, 8], loss="mse", metrics=["accuracy"])


def test_a_row_of_weight_zero_does_not_count_even_if_its_loss_overflows():
    assert identity().evaluate([1, 1e20], [0, 0], loss="mse", sample_weight=[1, 0]) == {"loss": 1}
