"""What random layers draw in training. A weight for each element shows it in its gradient."""

import numpy as np
import pytest

import adamas as ad


class Probe(ad.Layer):
    def build(self, x, scope):
        return x * scope.weight("probe", x.shape[1:], "ones")


def in_training(layer, row, rows):
    """What the layer makes of `row` at each of several steps."""
    model = ad.Sequential([ad.Input(row.shape), layer, Probe()], seed=0)
    np.testing.assert_array_equal(model.predict(row), row)
    trainer, seen = model.trainer(loss=lambda _, y: y * row.size, optimizer=ad.SGD(1)), []
    for _ in range(rows):
        model.set_weights([np.zeros(row.shape)])
        trainer.step(row[None], row[None])
        seen.append(-model.get_weights()[0])
    return np.array(seen)


@pytest.mark.slow
def test_gaussian_dropout_is_normal_with_kerass_variance():
    factors = in_training(ad.GaussianDropout(0.2), np.ones(50_000), 4).ravel()
    units = (factors - 1) / 0.5
    assert [np.mean(units**power) for power in (1, 2, 3, 4)] == pytest.approx([0, 1, 0, 3], abs=0.05)
    assert np.mean(abs(units) > 2) == pytest.approx(0.0455, abs=0.002)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("horizontal", {1234, 2143}),
        ("vertical", {1234, 3412}),
        ("horizontal_and_vertical", {1234, 2143, 3412, 4321}),
    ],
)
def test_each_flip_is_as_likely_as_none(mode, expected):
    images = in_training(ad.RandomFlip(mode), np.arange(1.0, 5).reshape(2, 2, 1), 400)
    found, counts = np.unique(images.reshape(-1, 4).round() @ [1000, 100, 10, 1], return_counts=True)
    assert set(found) == expected
    assert counts == pytest.approx(400 / len(expected), rel=0.25)


@pytest.mark.slow
def test_shifts_cover_their_ranges_independently():
    dot = np.zeros((20, 10, 1))
    dot[10, 5] = 1
    images = in_training(ad.RandomTranslation(0.1, (0, 0.3)), dot, 400)[..., 0]
    down, right = images.sum(2) @ np.arange(20) - 10, images.sum(1) @ np.arange(10) - 5
    assert np.quantile(down, [0, 0.5, 1]) == pytest.approx([-2, 0, 2], abs=0.25)
    assert np.quantile(right, [0, 0.5, 1]) == pytest.approx([0, 1.5, 3], abs=0.2)
    assert abs(np.corrcoef(down, right)[0, 1]) < 0.15


@pytest.mark.slow
def test_a_recurrent_layer_drops_the_same_inputs_and_states_at_every_time():
    eye = np.eye(200)
    options = {
        "kernel_initializer": eye,
        "recurrent_initializer": eye,
        "return_sequences": True,
        "use_bias": False,
    }
    model = ad.Sequential(
        [ad.Input((3, 200)), ad.SimpleRNN(200, None, dropout=0.5, recurrent_dropout=0.5, **options), Probe()],
        seed=0,
    )
    x = np.ones((1, 3, 200))
    assert np.unique(model.predict(x)[0].T, axis=0).tolist() == [[1, 2, 3]]
    states = model.gradients(x, x, loss=lambda _, y: y * 600)[1][-1].T.round()
    assert np.unique(states, axis=0).tolist() == [[0, 0, 0], [2, 2, 2], [2, 6, 14]]
