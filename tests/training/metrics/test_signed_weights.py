"""Metrics follow `negative_weights`, and a cross-entropy below 0 stops the fit."""

import numpy as np
import pytest

import adamas as ad

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(300, 2)).astype(np.float32)
Y = X[:, 0] + RANDOM.normal(size=300) > 0
# The first two cancel, which a running sum must not take for having seen no rows.
WEIGHTS = np.r_[1, -1, RANDOM.uniform(0.5, 2, 298) * RANDOM.choice([1, -1], 298, p=[0.85, 0.15])]
METRICS = ["accuracy", "precision", "recall", "f1", "roc_auc", "mae", "rmse", "r2", "confusion_matrix"]
CHOICES = {"signed": WEIGHTS, "absolute": abs(WEIGHTS), "drop": np.maximum(WEIGHTS, 0)}


def classifier():
    model = ad.Sequential([ad.Input((2,)), ad.Dense(1, "sigmoid")], device="cpu")
    model.set_weights([[[1.0], [0.3]], [0.0]])
    return model


def by_definition(p, w):
    matrix = np.array([[w[(true == Y) & (said == (p > 0.5))].sum() for said in (0, 1)] for true in (0, 1)])
    precision, recall = matrix[1, 1] / matrix[:, 1].sum(), matrix[1, 1] / matrix[1].sum()
    mse, variance = (
        np.average((p - Y) ** 2, weights=w),
        np.average((Y - np.average(Y, weights=w)) ** 2, weights=w),
    )
    return {
        "accuracy": np.trace(matrix) / w.sum(),
        "precision": precision,
        "recall": recall,
        "f1": 2 / (1 / precision + 1 / recall),
        "roc_auc": w[Y] @ (p[Y, None] > p[~Y]) @ w[~Y] / w[Y].sum() / w[~Y].sum(),
        "mae": np.average(abs(p - Y), weights=w),
        "rmse": mse**0.5,
        "r2": 1 - mse / variance,
        "confusion_matrix": matrix,
    }


@pytest.mark.parametrize("choice", CHOICES)
def test_every_metric_follows_the_choice_in_training_validation_and_evaluation(choice):
    model, options = classifier(), {"metrics": METRICS, "sample_weight": WEIGHTS, "negative_weights": choice}
    found = model.evaluate(X, Y, **options)
    history = model.fit(X, Y, optimizer=ad.SGD(0), validation=(X, Y, WEIGHTS), verbose=False, **options)
    for name, expected in by_definition(model.predict(X)[:, 0].astype(float), CHOICES[choice]).items():
        for result in (found[name], history[name][0], history[f"val_{name}"][0]):
            np.testing.assert_allclose(result, expected, rtol=1e-5, err_msg=name)


@pytest.mark.slow
def test_plots_follow_the_choice(tmp_path):
    model = classifier()
    for choice in ("signed", "absolute"):
        expected = by_definition(model.predict(X)[:, 0], CHOICES[choice])["roc_auc"]
        figure = model.plot_roc(X, Y, tmp_path / "roc.svg", sample_weight=WEIGHTS, negative_weights=choice)
        assert figure.axes[0].get_title() == f"ROC curve, AUC {expected:.3f}"


def test_weights_that_cancel_give_no_confident_metric():
    found = classifier().evaluate(X[:2], [1, 1], metrics=METRICS, sample_weight=[1, -1])
    assert np.isnan([found[name] for name in ("accuracy", "roc_auc", "mae")]).all()
    assert not np.isfinite(found["rmse"])


def test_a_cross_entropy_below_0_stops_the_fit_and_the_advice_works():
    x, y, weights = np.eye(2, dtype=np.float32)[[0, 0, 0, 1]], [1, 1, 1, 0], [1, 1, 1, -1]
    options = {"sample_weight": weights, "optimizer": ad.SGD(1), "epochs": 50, "verbose": False}
    with pytest.raises(ad.AdamasError, match=r'training binary_cross_entropy fell below 0.*"absolute"'):
        classifier().fit(x, y, **options)
    assert 0 < classifier().fit(x, y, negative_weights="absolute", **options)["loss"][-1] < 0.1
    with pytest.raises(ad.AdamasError, match="validation binary_cross_entropy fell below 0"):
        classifier().fit(x, [1] * 4, validation=(x, y, weights), **options | {"sample_weight": None})
