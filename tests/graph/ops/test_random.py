"""Random ops draw afresh, independently and from the right distribution, and repeat with the seed."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import adamas as ad
from adamas import ops


class Noise(ad.Layer):
    def build(self, x, scope):
        return x + ops.random_normal(x.shape)


def noisy_model(seed=0, shape=(4,), **options):
    return ad.Sequential([ad.Input(shape), Noise()], seed=seed, **options)


def assert_uncorrelated(*samples):
    """Five standard errors, for the numbers and for their squares."""
    for power in (1, 2):
        correlations = np.corrcoef([np.ravel(sample) ** power for sample in samples])
        assert np.abs(correlations - np.eye(len(samples))).max() < 5 / np.sqrt(np.size(samples[0]))


def assert_distributed(sample, cdf):
    """The Kolmogorov-Smirnov test, at a level of about 1e-5."""
    quantiles = cdf(np.sort(np.ravel(sample).astype(float)))
    assert np.abs(quantiles - np.linspace(0, 1, len(quantiles))).max() < 2.5 / np.sqrt(len(quantiles))


def normal_cdf(x):
    return 0.5 + 0.5 * ops.erf(x / np.sqrt(2))


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(100_000,), (1, 100_000), (500, 20, 10)])
def test_draws_have_their_distributions_and_are_independent(shape):
    draw = ad.jit(lambda: (ops.random_normal(shape, 3, 2), ops.random_uniform(shape, -1, 4)), seed=0)
    (normal, uniform), (later_normal, later_uniform) = draw(), draw()
    assert (normal.shape, normal.dtype) == (shape, np.float32)
    assert_distributed((normal - 3) / 2, normal_cdf)
    assert_distributed(uniform, lambda x: (x + 1) / 5)
    assert_uncorrelated(normal, uniform, later_normal, later_uniform, *(np.roll(normal, n) for n in (1, 200)))


@pytest.mark.slow
def test_scalars_are_independent_from_call_to_call_and_in_a_loop():
    draw = ad.jit(lambda: ops.stack([ops.random_normal(()) for _ in range(3)]), seed=1)
    numbers = np.array([draw() for _ in range(3001)])
    assert_distributed(numbers, normal_cdf)
    assert_uncorrelated(*numbers[1:].T, *numbers[:-1].T)


@pytest.mark.slow
def test_the_extreme_draws_are_finite_and_within_their_bounds():
    @ad.jit(seed=0)
    def extremes():
        normal, uniform = ops.random_normal((64, 2**20)), ops.random_uniform((64, 2**16), 1, 1.001)
        return abs(normal).max(), uniform.min(), uniform.max()

    largest, low, high = extremes()
    assert largest == pytest.approx(5.5, abs=0.27)
    assert 1 == low < high < np.float32(1.001)


@pytest.mark.slow
def test_a_seed_repeats_and_no_seed_does_not():
    def run(**seed):
        draw = ad.jit(lambda x: x + ops.random_uniform(x.shape), **seed)
        return np.concatenate([draw(np.zeros(n)) for n in (3, 5, 3)]).tolist()

    assert run(seed=4) == run(seed=4) != run(seed=5)
    assert len(set(run(seed=4) + run() + run())) == 33


def test_a_seeded_function_repeats_inside_one_without_a_seed():
    def run():
        inner = ad.jit(lambda: ops.random_normal((3,)), seed=7)
        outer = ad.jit(lambda: [inner(), inner()])
        return np.ravel([outer(), outer(), [inner(), inner()]]).tolist()

    assert run() == run()
    assert len(set(run())) == 18


@pytest.mark.slow
def test_functions_draw_from_their_models_seed_without_training_it():
    def run(seed):
        model, other = (ad.Sequential([ad.Input((2,)), ad.Dense(n)], seed=seed) for n in (3, 4))
        functions = [
            ad.jit(lambda x, m=m: m(x).sum() + ops.random_normal((8,))) for m in (model, model, other)
        ]
        functions.append(ad.jit(lambda x: 0 * model.weights[0].sum() + ops.random_normal((8,))))
        numbers = np.ravel([function(np.zeros((1, 2))) for function in functions]).tolist()
        assert model._state.step == 0
        return numbers

    assert run(0) == run(0) != run(1)
    assert len(set(run(0))) == 32


@pytest.mark.slow
def test_a_draw_is_the_same_in_every_pass_of_a_gradient():
    def function(x):
        noise = ops.random_normal(x.shape)
        first = ad.grad(lambda x: (noise * x**3).sum())
        value, inner = ad.grad(lambda x: ops.random_normal((), 0, x), with_value=True)(1.0)
        return noise, first(x), ad.grad(lambda x: first(x).sum())(x), value, inner

    noise, first, second, value, inner = ad.jit(function, seed=0)(np.ones(5))
    np.testing.assert_allclose([first, second], [3 * noise, 6 * noise], rtol=1e-6)
    assert value == inner != 0


def test_noise_can_be_added_to_a_weight():
    weight = ad.Weight(np.zeros((50, 40)))
    walk = ad.jit(lambda: weight.assign(weight + ops.random_normal(weight.shape)), seed=0)
    for _ in range(9):
        walk()
    assert_distributed(weight.numpy() / 3, normal_cdf)


def test_outside_a_trace_they_give_arrays():
    normal, uniform = ops.random_normal((400, 2), [0, 100]), ops.random_uniform(400, 2, 3)
    assert (type(normal), normal.dtype, uniform.dtype) == (np.ndarray, np.float32, np.float32)
    np.testing.assert_allclose([normal.mean(0), normal.std(0)], [[0, 100], [1, 1]], atol=0.4)
    assert 2 <= uniform.min() < uniform.max() < 3
    assert ops.random_normal(()) != ops.random_normal(())
    assert ops.random_normal((2,), ad.tensor([1, 2]), 0).numpy().tolist() == [1, 2]


@pytest.mark.slow
def test_a_layer_draws_for_each_row_of_each_prediction():
    model, x = noisy_model(), np.zeros((1024, 4), np.float32)
    first, second = model.predict(x), model.predict(x)
    one_by_one = [model.predict(x[0]) for _ in range(128)]
    assert_distributed(first, normal_cdf)
    assert_uncorrelated(*first.reshape(8, -1), *second.reshape(8, -1), one_by_one)
    np.testing.assert_array_equal(noisy_model().predict(x, batch_size=7), first)
    assert not np.array_equal(noisy_model(1).predict(x), first)
    assert (
        model.evaluate(x, x, loss="mse")
        != model.evaluate(x, x, loss="mse")
        == {"loss": pytest.approx(1, 0.1)}
    )
    assert model.profile(x).seconds > 0


@pytest.mark.slow
def test_every_device_draws_the_same(device):
    def run(device):
        x = np.zeros((130, 4), np.float32)
        draw = ad.jit(lambda x: x + ops.random_uniform(x.shape) + ops.random_normal(()), seed=0)
        return noisy_model(device=device).predict(x), draw(ad.tensor(x, device)).numpy()

    np.testing.assert_allclose(run(device), run("cpu"), atol=1e-6)


def test_threads_that_predict_together_draw_apart():
    model = noisy_model()
    with ThreadPoolExecutor(4) as threads:
        rows = list(threads.map(model.predict, np.zeros((400, 4))))
    assert len(np.unique(rows, axis=0)) == 400


@pytest.mark.slow
def test_each_call_of_a_layer_or_a_model_draws_its_own():
    x, layer, inner = ad.Input((4,)), Noise(), noisy_model()
    model = ad.Model(x, [layer(x), layer(x), x + ops.random_normal(x.shape), inner(x), inner(x)], seed=0)
    zeros = np.zeros((500, 4))
    twice = ad.jit(lambda x: [*model(x), *model(x, training=True)])
    assert_uncorrelated(*model.predict(zeros), *twice(zeros), *twice(zeros))
    assert model._state.step == 0


@pytest.mark.slow
def test_noise_without_rows_is_shared_by_a_batch_but_is_never_steady():
    class NoisyDense(ad.Layer):
        def build(self, x, scope):
            return x @ ops.random_normal((3, 40), scope.weight("mean", (3, 40), 0.0))

    model = ad.Sequential([ad.Input((3,)), NoisyDense()], seed=0)
    x = np.tile(np.eye(3), (100, 1))
    kernels = np.array([model.predict(x).reshape(100, 3, 40) for _ in range(20)])
    assert (kernels == kernels[:, :1]).all()
    assert_distributed(kernels[:, 0], normal_cdf)
    assert_uncorrelated(kernels[1:, 0], kernels[:-1, 0])


@pytest.mark.slow
def test_noise_follows_any_length_and_ignores_padding(tmp_path):
    def build():
        x = ad.Input((None, 2))
        short = ad.Conv1D(3, 2, kernel_initializer="zeros")(ad.Masking(-1)(x))
        noisy = Noise()(short) + ops.random_uniform(short.shape[:2] + (1,))  # noqa: RUF005
        return ad.Model(x, [noisy, noisy.sum(1)], seed=0)

    build().save(tmp_path / "model")
    x = np.ones((300, 5, 2))
    steps, total = build().predict(x)
    assert steps.shape == (300, 4, 3)
    assert_uncorrelated(*steps.transpose(1, 0, 2))
    padded = np.pad(x, [(0, 0), (0, 4), (0, 0)], constant_values=-1)
    np.testing.assert_allclose(ad.load(tmp_path / "model").predict(padded)[1], total, atol=1e-5)


@pytest.mark.slow
def test_a_recurrent_model_draws_at_each_step():
    model = ad.Sequential([ad.Input((None, 2)), Noise(), ad.GRU(3)], seed=0)
    assert not np.array_equal(*(model.step(np.zeros(2), None)[0] for _ in range(2)))


@pytest.mark.slow
def test_a_layer_that_draws_only_in_training_exports_to_c(tmp_path):
    class Jitter(ad.Layer):
        def build(self, x, scope):
            return x + ops.random_normal(x.shape) if scope.training else x

    model, x = ad.Sequential([ad.Input((4,)), Jitter()], seed=0), np.zeros((500, 4))
    model.export(tmp_path / "model.c")
    assert not model.predict(x).any()
    assert_distributed(model(x, training=True), normal_cdf)


def noisy_loss(targets, outputs):
    return (outputs - targets + ops.random_normal(outputs.shape)) ** 2


@pytest.mark.slow
def test_each_loss_draws_its_own_at_each_step():
    x = ad.Input((1,))
    y = ad.Dense(1, kernel_initializer="zeros")(x)
    model, zeros = ad.Model(x, {"a": y, "b": y * 1}, seed=0), np.zeros((1, 1))
    history = model.fit(zeros, [zeros] * 2, epochs=400, loss=noisy_loss, optimizer=ad.SGD(0), verbose=False)
    first, second = np.sqrt(history["a_loss"]), np.sqrt(history["b_loss"])
    assert_distributed([first, second], lambda x: 2 * normal_cdf(x) - 1)
    assert_uncorrelated(first[1:], first[:-1], second[1:])


@pytest.mark.slow
def test_a_checkpoint_resumes_with_the_same_noise_in_training_and_validation(tmp_path):
    def fit(epochs, **options):
        model = ad.Sequential([ad.Input((2,)), ad.Dense(2), Noise()], seed=0)
        x = np.random.default_rng(0).random((40, 2))
        history = model.fit(x, x, 8, epochs, False, loss=noisy_loss, validation=0.25, **options)
        return history["loss"], history["val_loss"], model.predict(x).tolist()

    fit(2, checkpoint=tmp_path / "checkpoint")
    assert fit(4, checkpoint=tmp_path / "checkpoint", resume=True) == fit(4)


def test_a_saved_or_pickled_model_draws_as_a_new_one(tmp_path):
    noisy_model(3).save(tmp_path / "model")
    x = np.zeros((5, 4))
    for copy in (ad.load(tmp_path / "model"), pickle.loads(pickle.dumps(noisy_model(3)))):
        np.testing.assert_array_equal(copy.predict(x), noisy_model(3).predict(x))


@pytest.mark.slow
def test_onnx_draws_with_its_own_ops_and_c_refuses(tmp_path):
    import onnxruntime

    x = ad.Input((None, 2))
    shared = ad.Activation(lambda x: x + ops.random_uniform(()))
    model = ad.Model(x, [Noise()(x), Noise()(x), ops.random_uniform(x.shape, x), shared(x)])
    model.export(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    first, second = (session.run(None, {"input": np.zeros((100, 7, 2), np.float32)}) for _ in range(2))
    assert_distributed(first[:2], normal_cdf)
    assert_distributed(first[2], lambda x: x)
    assert_uncorrelated(*first[:3], *second[:3])
    assert len(np.unique([first[3], second[3]])) == 2
    with pytest.raises(ad.AdamasError, match=r"uses ops\.random_normal.*noise as an Input"):
        noisy_model().export(tmp_path / "model.c")
    assert not (tmp_path / "model.c").exists()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: ops.random_normal((None, 2)), "shape of positive whole numbers"),
        (lambda: ops.random_normal((-1, 2)), "shape of positive whole numbers"),
        (lambda: ops.random_uniform((2, 0)), "shape of positive whole numbers"),
        (lambda: ops.random_normal((2,), stddev=-1), "stddev must be a finite number of at least 0"),
        (lambda: ops.random_uniform((2,), maxval=np.inf), "maxval must be a finite number"),
        (lambda: ops.random_normal((2,), seed=1), "It takes shape, mean, stddev"),
        (lambda: ops.random_normal((4,), ad.Input((4,))), r"mean has shape \(rows, 4\)"),
        (lambda: ops.random_normal(tuple(ad.Input((None, 4)).shape)), "take the shape from a value"),
        (lambda: ad.jit(lambda: 1, seed=-1), "seed must be a whole number of at least 0"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ad.AdamasError, match=message):
        mistake()
