"""Holding out a share of the rows, class weights and label smoothing."""

import tracemalloc

import numpy as np
import pytest

import adamas as ad
from tests.support.networks import classifier, identity, points, same_weights

FROZEN = {"optimizer": ad.SGD(0), "verbose": False}


@pytest.mark.parametrize("kind", ["labels", "one-hot", "binary"])
def test_rows_sorted_by_class_are_split_class_by_class(kind):
    counts = [90, 10] if kind == "binary" else [60, 30, 10]
    y = np.repeat(range(len(counts)), counts)
    model = identity(1, "sigmoid") if kind == "binary" else identity(3, "softmax")
    x, y = np.ones((100, 1 if kind == "binary" else 3)), np.eye(3)[y] if kind == "one-hot" else y
    history = model.fit(x, y, validation=0.2, metrics=["confusion_matrix"], **FROZEN)
    assert history["val_confusion_matrix"][0].sum(axis=1).tolist() == [n // 5 for n in counts]
    assert history["confusion_matrix"][0].sum(axis=1).tolist() == [n - n // 5 for n in counts]


def held_out_bits(model):
    """Each row's loss is a power of two, so their sum tells which rows they were."""
    history = model.fit(2.0 ** np.arange(20), np.zeros(20), 4, 2, loss="mae", validation=0.25, **FROZEN)
    (trained,), (held,) = (
        {round(mean * n) for mean in history[k]} for k, n in (("loss", 15), ("val_loss", 5))
    )
    assert (trained ^ held, held.bit_count()) == (2**20 - 1, 5)
    return held


def test_the_seed_decides_the_split_which_every_fit_of_a_model_keeps():
    models = [ad.Sequential([ad.Input((1,)), ad.Dense(1)], seed=seed) for seed in (0, 0, 1)]
    for model in models:
        model.set_weights([[[1]], [0]])
    first, second, other = map(held_out_bits, models)
    assert first == second == held_out_bits(models[0]) != other


def test_a_split_trains_as_if_its_validation_rows_were_passed_separately():
    rows = held_out_bits(identity())
    is_held = np.array([rows >> n & 1 for n in range(20)], bool)
    x, y, weights = np.random.default_rng(0).uniform(size=(3, 20))
    weights[is_held] *= 100
    options = {"batch_size": 4, "epochs": 2, "loss": "mae", "verbose": False}
    held_out = (x[is_held], y[is_held], weights[is_held])
    assert identity().fit(x, y, sample_weight=weights, validation=0.25, **options) == identity().fit(
        x[~is_held], y[~is_held], sample_weight=weights[~is_held], validation=held_out, **options
    )


def test_a_split_copies_no_training_row():
    model = ad.Sequential([ad.Input((2000,)), ad.Dense(1)], seed=0)
    x, y = np.ones((5000, 2000), np.float32), np.ones(5000)
    model.fit(x[:10], y[:10], loss="mse", validation=0.1, verbose=False)
    tracemalloc.start()
    model.fit(x, y, validation=0.1, verbose=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 4


def test_class_weights_train_like_sample_weights_but_leave_metrics_and_validation_alone():
    (x, y), by_class, by_row = points(), classifier(), classifier()
    own = np.linspace(1, 2, 50)
    options = {"metrics": ["accuracy"], "validation": (x, y), "verbose": False}
    first = by_class.fit(x, y, class_weight={0.0: 4, np.int64(2): 0.5}, sample_weight=own, **options)
    second = by_row.fit(x, y, sample_weight=own * np.array([4, 1, 0.5])[y], **options)
    assert same_weights(by_class, by_row)
    assert (first["loss"], first["val_loss"]) == (second["loss"], second["val_loss"])
    history = identity(1, "sigmoid").fit(
        [5, 5], [1, 0], class_weight={1: 9}, metrics=["accuracy", "precision"], **FROZEN
    )
    assert history["loss"] == pytest.approx([0.9 * np.logaddexp(0, -5) + 0.1 * np.logaddexp(0, 5)])
    assert history["accuracy"] == history["precision"] == [0.5]


@pytest.mark.parametrize("kind", ["labels", "one-hot", "binary"])
@pytest.mark.slow
def test_label_smoothing_is_keras_s_and_belongs_to_the_loss(keras, kind):
    x, labels = points()[0][:, :3], points(seed=1)[1]
    is_binary, rows = kind == "binary", np.eye(3, dtype=np.float32)[labels]
    peer = keras.losses.BinaryCrossentropy if is_binary else keras.losses.CategoricalCrossentropy
    smooth, plain = (float(peer(from_logits=True, label_smoothing=share)(rows, x)) for share in (0.2, 0))
    model, y = identity(3, "sigmoid" if is_binary else "softmax"), labels if kind == "labels" else rows
    assert model.fit(x, y, label_smoothing=0.2, **FROZEN)["loss"] == pytest.approx([smooth])
    assert model.evaluate(x, y)["loss"] == pytest.approx(smooth)
    assert model.evaluate(x, y, label_smoothing=0)["loss"] == pytest.approx(plain)
    name = "binary_cross_entropy" if is_binary else "cross_entropy"
    assert model.evaluate(x, y, loss=name)["loss"] == pytest.approx(plain)


@pytest.fixture(scope="module")
def first_history():
    return classifier().fit(*points(), verbose=False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"validation": 1}, "between 0 and 1"),
        ({"validation": float("nan")}, "between 0 and 1"),
        ({"validation": 0.001}, "leaves none to validate on"),
        ({"validation": 0.999}, "leaves none to train on"),
        ({"validation": 0.5, "sample_weight": np.arange(50) == 0}, "Every sample weight is 0"),
        ({"validation_split": 0.2}, "It is called validation"),
        ({"class_weight": "balanced"}, "must be a dictionary"),
        ({"class_weight": {3: 1}}, "the key 3, but labels are 0 to 2"),
        ({"class_weight": {0.5: 1}}, "the key 0.5"),
        ({"shuffle": "False"}, "shuffle must be True or False"),
        ({"sample_weight": {"dense": [1]}}, "but has 'dense'"),
        ({"class_weight": {"0": 1}}, "the key '0'"),
        ({"class_weight": {0: -1}}, r"class_weight\[0\] must be"),
        ({"class_weight": dict.fromkeys(range(3), 0)}, "nothing to train on"),
        ({"label_smoothing": 1.5}, "label_smoothing must be"),
        ({"label_smoothing": 0.1, "loss": "mse"}, "label_smoothing needs"),
    ],
)
def test_what_cannot_be_meant_is_refused_and_changes_nothing(first_history, options, message):
    model = classifier()
    with pytest.raises(ad.AdamasError, match=message):
        model.fit(*points(), optimizer="sgd", **options)
    assert model.fit(*points(), verbose=False) == first_history
