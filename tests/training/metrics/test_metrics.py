"""Metrics, against scikit-learn."""

import tracemalloc

import numpy as np
import pytest

import adamas as ad
from adamas.training import evaluation, pacing
from adamas.training.metrics.totals import MetricTotals
from tests.support.networks import identity

OF_CLASSES = ["accuracy", "precision", "recall", "f1", "roc_auc", "confusion_matrix"]
OF_NUMBERS = ["mae", "mse", "rmse", "r2"]
ROWS = 301
WEIGHTS = np.random.default_rng(1).exponential(size=ROWS) * (np.arange(ROWS) % 9 > 0)


def tied_logits(columns):
    """Rounded, so that many rows tie. The last of several classes is rarely predicted."""
    x = np.random.default_rng(0).normal(size=(ROWS, columns)).round(0).astype(np.float32)
    x[:, -1] -= columns > 2
    return x, x + np.random.default_rng(2).normal(size=x.shape)


def classes_wanted(metrics, y, said, scores, weights, average):
    shares = {"average": average, "sample_weight": weights, "zero_division": 0}
    is_multilabel = y.ndim == 2
    confusion = metrics.multilabel_confusion_matrix if is_multilabel else metrics.confusion_matrix
    return {
        "accuracy": 1 - metrics.hamming_loss(y, said, sample_weight=weights),
        "precision": metrics.precision_score(y, said, **shares),
        "recall": metrics.recall_score(y, said, **shares),
        "f1": metrics.f1_score(y, said, **shares),
        "roc_auc": metrics.roc_auc_score(y, scores, sample_weight=weights, multi_class="ovr"),
        "confusion_matrix": confusion(y, said, sample_weight=weights),
    }


def assert_everywhere(model, x, y, weights, loss, wanted):
    """In `evaluate`, and in the training and validation results of a fit that learns nothing."""
    options = {"loss": loss, "metrics": list(wanted), "sample_weight": weights}
    history = model.fit(x, y, optimizer=ad.SGD(0), validation=(x, y, weights), verbose=False, **options)
    results = model.evaluate(x, y, **options)
    assert list(results) == ["loss", *wanted]
    for name, value in wanted.items():
        for found in (results[name], history[name][0], history[f"val_{name}"][0]):
            np.testing.assert_allclose(found, value, rtol=1e-6, err_msg=name)
            assert isinstance(found, np.ndarray) if name == "confusion_matrix" else type(found) is float


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize(("classes", "is_one_hot"), [(2, False), (3, False), (3, True)])
@pytest.mark.slow
def test_rival_classes(sklearn, classes, is_one_hot, weights):
    model, (x, noisy) = identity(classes, "softmax"), tied_logits(classes)
    y, scores = noisy.argmax(axis=1), model.predict(x)
    ranked, average = (scores[:, 1], "binary") if classes == 2 else (scores, "macro")
    wanted = classes_wanted(sklearn.metrics, y, scores.argmax(axis=1), ranked, weights, average)
    assert_everywhere(model, x, np.eye(classes)[y] if is_one_hot else y, weights, "cross_entropy", wanted)


@pytest.mark.parametrize(("columns", "activation"), [(1, "sigmoid"), (1, None), (3, "sigmoid")])
@pytest.mark.slow
def test_yes_or_no_outputs(sklearn, columns, activation):
    model, (x, noisy) = identity(columns, activation), tied_logits(columns)
    y, average = (noisy > 0).astype(int).squeeze(), "binary" if columns == 1 else "macro"
    wanted = classes_wanted(sklearn.metrics, y, x.squeeze() > 0, x.squeeze(), WEIGHTS, average)
    assert_everywhere(model, x, y, WEIGHTS, "binary_cross_entropy", wanted)


def test_logits_of_rival_classes_are_ranked_as_probabilities():
    x, noisy = tied_logits(3)
    options = {"loss": "cross_entropy", "metrics": ["auc"]}
    results = [identity(3, last).evaluate(x, noisy.argmax(axis=1), **options) for last in (None, "softmax")]
    assert results[0]["auc"] == results[1]["auc"]


@pytest.mark.parametrize(("columns", "offset"), [(1, 0), (3, 0), (1, 2**23)])
@pytest.mark.slow
def test_numbers(sklearn, columns, offset):
    x, y = (each.round() + offset for each in tied_logits(columns))
    kinds = ("mean_absolute_error", "mean_squared_error", "root_mean_squared_error", "r2_score")
    wanted = {
        name: getattr(sklearn.metrics, kind)(y, x.astype(float), sample_weight=WEIGHTS)
        for name, kind in zip(OF_NUMBERS, kinds, strict=True)
    }
    assert_everywhere(identity(columns), x, y, WEIGHTS, "mse", wanted)


def test_constant_targets_have_an_r2_of_1_if_met_and_else_0():
    options = {"loss": "mse", "metrics": ["r2"], "sample_weight": [0.1, 0.2, 0.7]}
    assert [identity().evaluate(x, [5, 5, 5], **options)["r2"] for x in ([5, 5, 5], [5, 5, 6])] == [1, 0]


@pytest.mark.slow
def test_a_class_that_is_absent_is_left_out_and_one_class_has_no_auc(sklearn):
    model, x, y = identity(3, "softmax"), np.eye(3)[[0, 0, 1, 0]], [0, 1, 1, 0]
    results = model.evaluate(x, y, metrics=["f1", "roc_auc"])
    assert results["f1"] == pytest.approx(sklearn.metrics.f1_score(y, [0, 0, 1, 0], average="macro"))
    assert results["roc_auc"] == 0.75
    assert np.isnan(model.evaluate(x, [0] * 4, metrics=["roc_auc"])["roc_auc"])


def test_a_negative_weight_cancels_a_copy_of_its_row():
    model, (x, noisy) = identity(3, "softmax"), tied_logits(3)
    y, rows, weights = noisy.argmax(axis=1), np.r_[:50, :ROWS], np.r_[-WEIGHTS[:50], WEIGHTS]
    signed = model.evaluate(x[rows], y[rows], metrics=OF_CLASSES, sample_weight=weights)
    without = model.evaluate(x[50:], y[50:], metrics=OF_CLASSES, sample_weight=WEIGHTS[50:])
    for name in OF_CLASSES:
        np.testing.assert_allclose(signed[name], without[name], rtol=1e-9, err_msg=name)


@pytest.mark.parametrize(
    ("last", "loss", "metrics"), [("softmax", None, OF_CLASSES), (None, "mse", OF_NUMBERS)]
)
def test_no_bit_depends_on_the_batch_size_or_on_how_time_cuts_the_rows(monkeypatch, last, loss, metrics):
    x, y = tied_logits(3)
    y, options = y.argmax(axis=1) if last else y, {"loss": loss, "metrics": metrics, "sample_weight": WEIGHTS}

    def results(batch_size):
        model = identity(3, last)
        return model.fit(x, y, verbose=False, **options), model.evaluate(x, y, batch_size, **options)

    usual = results(None)
    monkeypatch.setattr(pacing, "SECONDS_IN_A_RUN", 0)
    np.testing.assert_equal(results(7), usual)


def test_accuracy_alone_sends_no_row_to_the_host(monkeypatch):
    details, add = [], MetricTotals.add

    def recording(self, totals, sums, step_details, *rest):
        details.append(len(step_details))
        return add(self, totals, sums, step_details, *rest)

    monkeypatch.setattr(MetricTotals, "add", recording)
    x, y = tied_logits(3)
    identity(3, "softmax").fit(x, y.argmax(axis=1), metrics=["accuracy"], verbose=False)
    assert set(details) == {0}


def test_an_evaluations_memory_does_not_grow_with_the_rows(monkeypatch):
    monkeypatch.setattr(evaluation, "_MAX_ROWS_IN_A_RUN", 1024)
    model, options = identity(3, "softmax"), {"metrics": ["accuracy", "f1", "confusion_matrix"]}
    x, y = np.ones((400_000, 3), np.float32), np.ones((400_000, 1), np.int32)
    model.evaluate(x[:1], y[:1], **options)
    tracemalloc.start()
    model.evaluate(x, y, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < y.nbytes / 2


@pytest.mark.parametrize(
    ("last", "options", "message"),
    [
        ((3, "softmax"), {"metrics": ["r2"]}, "r2 compares numbers"),
        (
            (1, None),
            {"loss": "mse", "metrics": ["f1"]},
            "Row 1 has target 2, but f1 needs targets from 0 to 1",
        ),
        ((3, "softmax"), {"metrics": [3]}, "There is no metric"),
    ],
)
def test_a_metric_that_cannot_be_meant_is_refused(last, options, message):
    with pytest.raises(ad.AdamasError, match=message):
        identity(*last).evaluate(np.ones((2, last[0])), [0, 2], **options)
