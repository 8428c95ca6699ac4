"""Losses and metrics for several inputs and outputs, and for padded outputs."""

import pickle

import numpy as np
import pytest

import adamas as ad
from tests.support.networks import classifier, points, same_weights

LOSSES = {"kind": "cross_entropy", "size": "mse"}


def forked(device="cpu"):
    a, b = ad.Input((4,), name="a"), ad.Input((2,), name="b")
    hidden = ad.Dense(5, "tanh", name="left")(a) + ad.Dense(5, name="right")(b)
    outputs = [ad.Dense(3, "softmax", name="kind")(hidden), ad.Dense(1, name="size")(hidden)]
    return ad.Model([a, b], outputs, seed=0, device=device)


def pairs(rows=50):
    a, kind = points(rows)
    return [a, np.arange(2 * rows, dtype=np.int16).reshape(rows, 2) % 5], [kind, a[:, 3]]


@pytest.mark.slow
def test_the_weighted_losses_and_their_gradients_are_pytorchs(torch):
    model, (x, y) = forked(), pairs()
    w = [torch.tensor(array, dtype=torch.float64, requires_grad=True) for array in model.get_weights()]
    a, b = (torch.tensor(array, dtype=torch.float64) for array in x)
    hidden = torch.tanh(a @ w[0] + w[1]) + b @ w[2] + w[3]
    logits, sizes = hidden @ w[4] + w[5], hidden @ w[6] + w[7]
    kind = torch.nn.functional.cross_entropy(logits, torch.tensor(y[0]), label_smoothing=0.1)
    size = ((sizes[:, 0] - torch.tensor(y[1])) ** 2).mean()
    (total := kind + 0.2 * size).backward()

    options = {"loss": LOSSES, "loss_weights": {"size": 0.2}, "label_smoothing": 0.1}
    wanted = {"loss": total.item(), "kind_loss": kind.item(), "size_loss": size.item()}
    assert model.evaluate(x, y, **options) == pytest.approx(wanted)
    loss, gradients = model.gradients(x, y, **options)
    assert loss == pytest.approx(total.item())
    for gradient, weight in zip(gradients, w, strict=True):
        np.testing.assert_allclose(gradient, weight.grad, atol=1e-6)
    for found, expected in zip(model.predict(x), (logits.softmax(1), sizes), strict=True):
        np.testing.assert_allclose(found, expected.detach(), atol=1e-6)


def test_lists_and_dictionaries_mean_the_same_and_the_losses_are_remembered(tmp_path):
    (x, y), listed, named = pairs(), forked(), forked()
    history = listed.fit(
        x,
        tuple(y),
        loss=list(LOSSES.values()),
        loss_weights=[1, 0.2],
        metrics=["accuracy", "rmse"],
        validation=(x, y),
        verbose=False,
    )
    x, y = {"b": x[1], "a": x[0]}, {"size": y[1], "kind": y[0]}
    metrics = {"size": "rmse", "kind": ["accuracy"]}
    assert history == named.fit(
        x,
        y,
        loss={"size": "mse"},
        loss_weights={"size": 0.2},
        metrics=metrics,
        validation=(x, y),
        verbose=False,
    )
    names = ["loss", "kind_loss", "size_loss", "kind_accuracy", "size_rmse"]
    assert list(history) == [*names, *(f"val_{name}" for name in names)]
    assert history["loss"][0] == pytest.approx(history["kind_loss"][0] + 0.2 * history["size_loss"][0])
    named.save(tmp_path / "model")
    for copy in (named, ad.load(tmp_path / "model"), pickle.loads(pickle.dumps(named))):
        assert copy.evaluate(x, y) == {name: history[f"val_{name}"][0] for name in names}
    assert named.profile(x, y, steps=1).kernels
    assert named.profile(x, steps=1).kernels


@pytest.mark.slow
def test_opencl_trains_several_outputs_and_scores_as_the_cpu_does(opencl):
    options = {"loss": LOSSES, "metrics": [["f1", "roc_auc"], ["r2"]], "validation": 0.2, "verbose": False}
    here, there = (forked(device).fit(*pairs(), 16, **options) for device in ("cpu", opencl))
    np.testing.assert_allclose(list(there.values()), list(here.values()), rtol=1e-4)


def test_predict_gives_each_output_for_bare_rows_into_out_and_nan_for_a_bad_row():
    model, ((a, b), _) = forked(), pairs()
    kinds, sizes = model.predict([a, b])
    np.testing.assert_equal(model.predict([a[3], b[3]]), [kinds[3], sizes[3]])
    out = {"size": np.zeros((50, 1)), "kind": np.zeros((50, 3), np.float32)}
    model.predict([a, b], out=out)
    np.testing.assert_equal(out, {"kind": kinds, "size": sizes})
    a[1, 0] = np.inf  # The tanh would hide it.
    assert [np.isnan(each).any(axis=1).nonzero()[0].tolist() for each in model.predict([a, b])] == [[1], [1]]
    with pytest.raises(ad.AdamasError, match="share memory"):
        model.predict([a, b], out=[kinds, kinds[:, :1]])


def test_one_input_and_one_output_may_be_wrapped_too():
    model, (x, y) = classifier(), points()
    plain = model.evaluate(x, y)
    assert model.evaluate([x], [y], loss=["cross_entropy"]) == plain
    assert model.evaluate({"input": x}, {"dense_1": y}) == plain
    assert model.predict([x[0]]).shape == (1, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"x": pairs()[0][0]},
            "x must be a list or a dictionary with an entry for each of 'a', 'b', but is one",
        ),
        ({"x": {"a": 0, "c": 0}}, "but has 'c'"),
        ({"y": {"kind": 0}}, "but lacks 'size'"),
        ({"x": pairs()[0][::-1]}, r"x\['a'\] has shape \(50, 2\)"),
        ({"x": [pairs()[0][0], pairs(49)[0][1]]}, "'a' has 50 and 'b' has 49"),
        ({"y": [np.full(50, 3), np.zeros(50)]}, r"Row 0 of y\['kind'\] has label 3"),
        ({"y": [np.zeros(50), np.full(50, np.nan)]}, r"Row 0 of y\['size'\] holds nan"),
        ({"loss": None}, "Say which loss to use for the output 'size'"),
        ({"loss": "cross_entropy"}, "For the output 'size': cross_entropy needs"),
        ({"loss": ["mse"]}, "its length is 1"),
        ({"loss_weights": [1, np.nan]}, "A loss weight must be"),
        ({"metrics": ["accuracy", "f1", "recall"]}, "metrics must be .* its length is 3"),
        ({"class_weight": {0: 2}}, "class_weight needs a dictionary for each output"),
    ],
)
def test_a_mistake_names_its_input_or_output(options, message):
    model, (x, y) = forked(), pairs()
    with pytest.raises(ad.AdamasError, match=message):
        model.fit(**{"x": x, "y": y, "loss": LOSSES, **options})
    assert same_weights(model, forked())


def test_results_never_share_a_name():
    x = ad.Input((1,))
    with pytest.raises(ad.AdamasError, match="both be called 'val_loss'"):
        ad.Model(x, {"val": x * 2, "other": x * 3}).evaluate([1], [[1], [1]], loss="mse")


def padded(length, activation="softmax"):
    model = ad.Sequential([ad.Input((length, 3)), ad.Masking(), ad.Dense(3, activation)], seed=0)
    model.set_weights([np.eye(3), [0, 0, 0.5]])
    return model


def sequences(length):
    """Rows of 3, 1 and 0 real steps. The padding's labels are wrong."""
    x, y = np.zeros((3, length, 3)), np.zeros((3, length), int)
    x[0, :3], x[1, 0], y[0, :3], y[1, 0] = 2 * np.eye(3), [0, 3, 0], [0, 1, 1], 1
    return x, y


@pytest.mark.slow
def test_only_a_rows_real_steps_count_however_long_the_padding(sklearn):
    metrics, results = ["accuracy", "f1", "roc_auc"], []
    for length in (5, 50):
        model, (x, y) = padded(length), sequences(length)
        results.append((model.evaluate(x, y, metrics=metrics), model.gradients(x, y)[1]))
        history = model.fit(x, y, optimizer=ad.SGD(0), metrics=metrics, verbose=False)
        assert {name: each for name, (each,) in history.items()} == pytest.approx(results[-1][0])
    real, shares = x.any(axis=2), np.array([1, 1, 1, 3]) / 3
    p, labels = model.predict(x)[real], y[real]
    assert results[0][0] == pytest.approx(results[1][0])
    assert results[0][0]["loss"] == pytest.approx(-np.log(p[range(4), labels]) @ shares / 3)
    assert results[0][0]["accuracy"] == pytest.approx((2 / 3 + 1 + 0) / 3)
    f1 = sklearn.metrics.f1_score(labels, p.argmax(axis=1), average="macro", sample_weight=shares)
    assert results[0][0]["f1"] == pytest.approx(f1)
    for short, long in zip(results[0][1], results[1][1], strict=True):
        np.testing.assert_allclose(short, long, atol=1e-7, equal_nan=False)
    assert model.evaluate(x, np.eye(3)[y] * real[..., None])["loss"] == pytest.approx(results[0][0]["loss"])


def test_a_loss_that_reduces_over_time_leaves_the_padding_out():
    x, _ = sequences(5)
    found = padded(5, None).evaluate(x, x, loss=lambda y, p: ad.ops.mean(abs(y - p), axis=(1, 2)))
    assert found == pytest.approx(padded(5, None).evaluate(x, x, loss="mae"))
