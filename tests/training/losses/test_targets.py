"""Losses whose targets have any shape or are absent, and outputs with their own weights or with no loss."""

import numpy as np
import pytest

import adamas as ad
from adamas import ops


def gaussian(y, outputs):
    return outputs[:, 1] + 0.5 * ops.square((y - outputs[:, 0]) * ops.exp(-outputs[:, 1]))


def test_a_loss_takes_fewer_targets_than_there_are_outputs(linear, rows, check_epoch):
    def twin(weights, x, y):
        mean, log_deviation = (x @ weights[0] + weights[1]).T
        return (log_deviation + 0.5 * ((y - mean) / log_deviation.exp()) ** 2).mean()

    check_epoch(linear, rows[0] / 4, rows[1][:, 0], twin, loss=gaussian)


def test_a_loss_gets_targets_as_they_are_unless_they_only_lack_a_last_axis(rows):
    x, shapes = rows[0], []

    def loss(y, outputs):
        shapes.append(y.shape[1:])
        raise ad.AdamasError("Seen.")

    for width, given, seen in [(1, (), (1,)), (2, (), ()), (2, (1,), (1,)), (1, (4, 3), (4, 3))]:
        with pytest.raises(ad.AdamasError, match="Seen"):
            ad.Sequential([ad.Input((3,)), ad.Dense(width)]).evaluate(x, np.ones((10, *given)), loss=loss)
        assert shapes[-1] == seen


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"loss": "mse"}, "never broadcast"),
        ({"loss": gaussian, "metrics": ["mae"]}, "metric mae never broadcasts"),
        ({"loss": lambda y, p: (y - p) ** 2}, r"targets of shape \(rows,\) and outputs of shape \(rows, 2\)"),
        ({"loss": lambda y, p: (y.reshape(10) - p[:, :1]) ** 2}, "pair every row with every other"),
        ({"loss": lambda y, p: p + np.random.normal()}, "random generator"),
        ({"loss": gaussian, "y": np.full(10, np.nan)}, "Row 0 of y holds nan"),
        ({"loss": gaussian, "y": np.ones(9)}, "x has 10 rows"),
        ({"loss": gaussian, "y": None}, "y is missing"),
        ({"loss": "mse", "y": None}, "y is missing"),
        ({"loss": "none"}, "There is no loss"),
    ],
)
def test_targets_that_cannot_be_meant_are_refused(linear, rows, arguments, message):
    with pytest.raises(ad.AdamasError, match=message):
        linear.fit(rows[0], **{"y": rows[1][:, 0], "batch_size": 10} | arguments)


@pytest.mark.slow
def test_accuracy_reads_labels_beside_a_users_loss(linear, rows):
    x, labels = rows[0], (rows[1][:, 0] > 0).astype(int)
    results = linear.evaluate(
        x, labels, loss=lambda y, p: -(ops.one_hot(y, 2) * p).sum(-1), metrics=["accuracy", "f1"]
    )
    assert results["accuracy"] == pytest.approx((linear.predict(x).argmax(1) == labels).mean())
    assert results["loss"] == pytest.approx(-linear.predict(x)[range(10), labels].mean(), rel=1e-5)


@pytest.mark.slow
def test_every_source_trains_alike_without_targets(rows, tmp_path):
    x = rows[0]
    table = {name: x[:, n] for n, name in enumerate("abc")}
    sources = {
        "iterable": {"x": lambda: iter([x[:3], (x[3:],)])},
        "labelled iterable": {"x": lambda: iter([(x, np.arange(10))])},
        "shards": {"x": ad.data.prepare(lambda: iter([(x,)]), tmp_path / "shards")},
        "table": {"x": table, "pipeline": ad.data.Pipeline().fit(table)},
    }

    def trained(**data):
        model = ad.Sequential([ad.Input((3,)), ad.Dense(2)], seed=0)
        model.fit(**data, batch_size=4, loss=lambda outputs: outputs**2, shuffle=False, verbose=False)
        return model, model.evaluate(data["x"])["loss"]

    model, wanted = trained(x=x)
    assert wanted == pytest.approx((model.predict(x) ** 2).mean(), rel=1e-5)
    assert model.evaluate(x, loss=lambda _, outputs: outputs**2)["loss"] == wanted
    assert model.gradients(x)[0] == pytest.approx(wanted) == model.trainer().step(x)
    assert {name: trained(**data)[1] for name, data in sources.items()} == dict.fromkeys(sources, wanted)


@pytest.mark.slow
def test_labels_that_an_autoencoder_cannot_predict_imply_no_loss(rows):
    table = {"a": rows[0][:, 0], "kind": list("xyzxyzxyzx")}

    class Adding(ad.Layer):
        def build(self, x, scope):
            scope.add_loss(x)
            return x

    inputs = ad.Input((1,))
    model = ad.Model(inputs, ops.sigmoid(Adding()(ad.Dense(1)(inputs))))
    wanted = pytest.approx([rows[0][:, 0].mean() * model.get_weights()[0].item()], rel=1e-5)
    pipeline = ad.data.Pipeline(target="kind").fit(table)
    assert model.fit(table, pipeline=pipeline, verbose=False)["loss"] == wanted


def two_outputs():
    x = ad.Input((3,))
    return ad.Model(x, {"size": ad.Dense(2)(x), "side": ad.Dense(1, "sigmoid")(x)}, seed=0)


@pytest.mark.slow
def test_an_output_with_no_loss_needs_no_targets_and_is_not_trained(rows, tmp_path):
    (x, y), model = rows, two_outputs()
    before = model.get_weights()
    history = model.fit(x, {"size": y}, loss={"size": "mse"}, validation=(x, y), verbose=False)
    assert list(history) == ["loss", "size_loss", "val_loss", "val_size_loss"]
    assert [np.array_equal(*pair) for pair in zip(before, model.get_weights(), strict=True)] == [0, 0, 1, 1]
    model.save(tmp_path / "model")
    wanted = pytest.approx(((model.predict(x)[0] - y) ** 2).mean(), rel=1e-5)
    assert ad.load(tmp_path / "model").evaluate(x, [y, None]) == {"loss": wanted, "size_loss": wanted}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"loss": {"side": "mse"}}, "Say which loss to use for the output 'size'"),
        ({"y": {"side": np.ones(10)}, "loss": ["mse", None]}, r"y\['size'\] is missing"),
        ({"sample_weight": [np.ones(10)]}, "its length is 1"),
        ({"sample_weight": {"side": -np.ones(10)}}, "cannot be signed"),
        ({"sample_weight": {"side": np.zeros(10)}}, "Every sample weight is 0"),
        ({"class_weight": {"size": {0: 2}}}, "needs an output with a cross-entropy loss"),
        ({"class_weight": {"side": {2: 2}}}, "labels are 0 to 1"),
    ],
)
def test_mistakes_with_several_outputs_are_named(rows, arguments, message):
    with pytest.raises(ad.AdamasError, match=message):
        two_outputs().fit(rows[0], **{"y": [rows[1], np.ones(10)], "loss": ["mse", None]} | arguments)


@pytest.mark.slow
def test_each_output_has_its_own_weights(rows):
    (x, size), model = rows, two_outputs()
    side, first, second = size[:, 0] > 0, np.arange(10.0), np.arange(10.0) % 3
    sizes, sides = model.predict(x)
    squares = ((sizes - size) ** 2).mean(1)
    entropies = -np.log(np.where(side, sides[:, 0], 1 - sides[:, 0]))
    is_right = (sides[:, 0] > 0.5) == side

    def wanted(class_weights):
        losses = np.average(squares, weights=first), np.average(entropies, weights=second * class_weights)
        results = 0.5 * losses[0] + losses[1], *losses, np.average(is_right, weights=second)
        precision = np.average(side, weights=second * (sides[:, 0] > 0.5))
        return pytest.approx([*results, precision], rel=1e-5)

    arguments = {"loss": ["mse", None], "loss_weights": [0.5, 1], "sample_weight": [first, second]}
    arguments["metrics"] = {"side": ["accuracy", "precision"]}
    assert list(model.evaluate(x, [size, side], **arguments).values()) == wanted(1)
    arguments |= {"optimizer": ad.SGD(0), "class_weight": {"side": {1: 5}}, "verbose": False}
    history = model.fit(x, [size, side], 4, **arguments)
    assert [results[0] for results in history.values()] == wanted(np.where(side, 5, 1))


@pytest.mark.slow
@pytest.mark.parametrize(
    "loss",
    [
        lambda y, p: y["trust"] * ((y["value"] - p) ** 2).sum(-1),
        lambda y, p: (y["trust"][:, None] * (y["value"] - p) ** 2).sum() / y["trust"].size,
    ],
)
def test_a_loss_takes_a_dictionary_of_targets(linear, rows, loss):
    x, y = rows[0], {"value": rows[1], "trust": np.arange(10)}
    expected = np.mean(loss(y, linear.predict(x)))
    halves = [(x[:5], {key: y[key][:5] for key in y}), (x[5:], {key: y[key][5:] for key in reversed(y)})]
    assert linear.evaluate(iter(halves), loss=loss)["loss"] == pytest.approx(expected)
    with pytest.raises(ad.AdamasError, match="In batch 1, y has other keys"):
        linear.evaluate(iter([(x, y), (x, {"a": y["trust"], "b": y["value"]})]), loss=loss)
    history = linear.fit(x, y, loss=loss, validation=(x, y), verbose=False)
    assert history["loss"] == pytest.approx([expected])
    assert history["val_loss"] == pytest.approx([np.mean(loss(y, linear.predict(x)))])
    assert linear.trainer().step(x, y) == pytest.approx(history["val_loss"][0])
    with pytest.raises(ad.AdamasError, match=r"reads y\['trust'\], but y has \['value'\]"):
        linear.evaluate(x, {"value": rows[1]})
    with pytest.raises(ad.AdamasError, match=r"x has 10 rows, but y\['trust'\]"):
        linear.evaluate(x, y | {"trust": np.ones(9)})
    with pytest.raises(ad.AdamasError, match="built-in losses and metrics cannot read"):
        linear.evaluate(x, y, metrics=["mae"])


@pytest.mark.slow
def test_targets_that_an_earlier_fit_lacked_are_not_ignored(rows):
    x, inputs = rows[0], ad.Input((3,))
    model = ad.Model(inputs, [ad.Dense(2, name=name)(inputs) for name in "ab"])
    model.fit(x, {"a": rows[1]}, loss={"a": "mse"}, verbose=False)
    with pytest.raises(ad.AdamasError, match="Say which loss to use for the output 'b'"):
        model.fit(x, {"a": rows[1], "b": rows[1]})
