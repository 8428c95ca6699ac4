import numpy as np
import pytest
from scipy import stats

from adamas import keras

random = keras.random
COUNT = 20_000

DISTRIBUTIONS = {
    "uniform": (lambda **k: random.uniform((COUNT,), -2, 3, **k), stats.uniform(-2, 5)),
    "normal": (lambda **k: random.normal((COUNT,), 1, 2, **k), stats.norm(1, 2)),
    "truncated": (lambda **k: random.truncated_normal((COUNT,), 1, 2, **k), stats.truncnorm(-2, 2, 1, 2)),
    "small gamma": (lambda **k: random.gamma((COUNT,), 0.2, **k), stats.gamma(0.2)),
    "gamma": (lambda **k: random.gamma((COUNT,), 30, **k), stats.gamma(30)),
    "beta": (lambda **k: random.beta((COUNT,), 0.3, 2, **k), stats.beta(0.3, 2)),
    "randint": (lambda **k: random.randint((COUNT,), -3, 4, **k), stats.randint(-3, 4)),
    "wide randint": (
        lambda **k: random.randint((COUNT,), -(2**31), 2**31, **k),
        stats.uniform(-(2**31), 2**32),
    ),
    "binomial": (lambda **k: random.binomial((COUNT,), 12, 0.8, **k), stats.binom(12, 0.8)),
    "rare binomial": (lambda **k: random.binomial((COUNT,), 1e6, 9e-5, **k), stats.binom(10**6, 9e-5)),
    "wide binomial": (lambda **k: random.binomial((COUNT,), 2000, 0.06, **k), stats.binom(2000, 0.06)),
    "categorical": (
        lambda **k: random.categorical([[0, -np.inf, np.log(3)]], COUNT, **k),
        stats.rv_discrete(values=([0, 2], [0.25, 0.75])),
    ),
}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_draws_follow_their_distribution(name):
    draw, distribution = DISTRIBUTIONS[name]
    numbers, counts = np.unique(draw(seed=1), return_counts=True)
    # This is the Kolmogorov-Smirnov bound that one sample in a thousand exceeds.
    assert abs(counts.cumsum() / COUNT - distribution.cdf(numbers)).max() < 1.95 / COUNT**0.5


def test_certain_binomials():
    assert random.binomial((3,), [5, 5, 0], [0.0, 1.0, 0.5], seed=0).tolist() == [0, 5, 0]


def test_draws_repeat_with_the_seed_and_move_on_with_a_generator():
    def draws():
        keras.utils.set_random_seed(3)
        generator = random.SeedGenerator()
        return np.array(
            [random.normal((4000,), seed=seed) for seed in (None, None, generator, generator, 1, 2)]
        )

    first = draws()
    np.testing.assert_array_equal(first, draws())
    np.testing.assert_allclose(np.corrcoef(first), np.eye(6), atol=0.06)


def test_dropout_scales_what_it_keeps_and_shares_its_noise():
    y = np.array(random.dropout(np.ones((50, 3, 40), "float32"), 0.2, noise_shape=(None, 1, None), seed=0))
    assert set(y.flat) == {0, 1.25}
    assert (y == y[:, :1]).all()
    assert abs(y.mean() - 1) < 0.04


def test_shuffle_keeps_each_lines_entries():
    x = np.arange(60, dtype="int32").reshape(20, 3)
    y = np.array(random.shuffle(x, seed=0))
    assert (y != x).any()
    np.testing.assert_array_equal(np.sort(y, 0), x)
