"""Metrics that are a user's functions."""

import numpy as np
import pytest

import adamas as ad
from adamas import ops


def closeness(y, outputs):
    return abs(y - outputs) < 1


@pytest.mark.slow
def test_a_metric_is_named_weighted_monitored_and_not_saved(linear, rows, tmp_path):
    (x, y), weights = rows, np.arange(10)
    wanted = np.average((abs(y - linear.predict(x)) < 1).mean(1), weights=weights)
    arguments = {"loss": "mse", "metrics": [closeness, "mae"], "optimizer": ad.SGD(0), "verbose": False}
    arguments |= {"sample_weight": weights, "validation": (x, y, weights), "epochs": 9}
    with pytest.raises(ad.AdamasError, match='Give it mode="max"'):
        linear.fit(x, y, **arguments, callbacks=[ad.EarlyStopping("val_closeness")])
    history = linear.fit(
        x, y, **arguments, callbacks=[ad.EarlyStopping("val_closeness", mode="max", patience=1)]
    )
    assert history["closeness"] + history["val_closeness"] == pytest.approx([wanted] * 4)
    assert list(linear.evaluate(x, y)) == ["loss", "closeness", "mae"]
    linear.save(tmp_path / "model")
    assert list(ad.load(tmp_path / "model").evaluate(x, y)) == ["loss", "mae"]


def test_a_metric_gets_labels_and_leaves_out_the_padding():
    def hits(labels, probabilities):
        return ops.argmax(probabilities, -1) == labels

    x = ad.Input((3, 2))
    model = ad.Model(x, {"tags": ad.Activation("softmax")(ad.Masking()(x)), "same": x})
    rows = np.array([[[1, 2], [2, 1], [0, 0]]])
    results = model.evaluate(
        rows, {"tags": [[1, 1, 0]]}, loss=["cross_entropy", None], metrics={"tags": hits}
    )
    assert results["tags_hits"] == 0.5


@pytest.mark.slow
def test_a_metric_is_in_the_units_of_a_tables_target():
    def mae(y, outputs):
        return abs(y - outputs)

    table = {"a": np.arange(8.0), "price": 100 + np.arange(8.0) ** 2}
    pipeline = ad.data.Pipeline([ad.data.Log("price"), ad.data.Standardize("price")], target="price").fit(
        table
    )
    model = ad.Sequential([ad.Input((1,)), ad.Dense(1, kernel_initializer=0.1)])
    model.pipeline = pipeline
    results = model.evaluate(table, loss="mse", metrics=[mae, "mean_absolute_error"])
    assert results["mae"] == pytest.approx(results["mean_absolute_error"], rel=1e-5)
    with pytest.raises(ad.AdamasError, match="could not be scaled back"):
        ad.Sequential([ad.Input((1,)), ad.Dense(2)]).pipeline = pipeline


@pytest.mark.slow
def test_a_checkpoint_resumes_only_with_the_same_functions(linear, rows, tmp_path):
    def fit(metric, epochs):
        options = {"checkpoint": tmp_path / "run", "resume": True, "verbose": False}
        return linear.fit(
            *rows, epochs=epochs, loss=lambda y, p: ((y - p) ** 2).mean(), metrics=[metric], **options
        )

    fit(lambda y, p: y - p, 1)
    with pytest.raises(ad.AdamasError, match="loss function"):
        fit(lambda y, p: y + p, 2)
    assert len(fit(lambda y, p: y - p, 2)["lambda"]) == 2


def test_two_metrics_need_two_names(linear, rows):
    with pytest.raises(ad.AdamasError, match="Two metrics are named 'lambda'"):
        linear.evaluate(*rows, loss="mse", metrics=[lambda y, p: y, lambda y, p: p])
