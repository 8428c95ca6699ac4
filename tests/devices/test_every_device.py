"""One list of ops and models, on every device. ADAMAS_TEST_DEVICES names the devices to test instead."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import adamas as ad
from adamas.devices import choice
from adamas.devices.gpu.device import GpuDevice
from adamas.graph import ops
from adamas.graph.gradients import gradients
from adamas.graph.interpreter import interpret
from adamas.graph.spatial import windows
from adamas.graph.spatial.windows import Window
from adamas.graph.value import ROWS, as_float, parameter
from examples.interpreter_device import adamas_interpreter
from tests.devices.case_groups import groups_of
from tests.support import networks, own_steps
from tests.support.anywhere import Compiled, check_case, check_functions
from tests.support.cases import CASES, conv
from tests.support.devices import CHOSEN, chosen_device, device_names, on_each_device
from tests.support.guarded import assert_close

WIDE = conv((11, 9), 16, 132, same=True, batch=2)
NAMES = "interpreter", "cpu", "opencl", "cuda"
# These are further shapes of ops that other cases have. test_ops_agree.py runs them on the CPU.
FURTHER_SHAPES = (
    *("conv (10, 10)x", "conv (9, 9)x32", "conv (9, 12)x35", "conv (21, 20)x", "conv (13, 3)x"),
    *("conv (8, 10)x", "dense (-1,) 30>", "dense (-1, 33)", "mostly zero", "simple_rnn 3x2", "gru 3x4"),
    *("19 groups", "2 groups"),
)
FOR_THE_CPU = [case for case in CASES if not case.name.startswith(FURTHER_SHAPES)]
# PoCL is slow to compile attention's largest tile, so test_opencl.py runs that case with a smaller one.
FOR_POCL = [case for case in FOR_THE_CPU if not case.name.startswith("attention queries=33")]


@pytest.fixture(params=device_names(*NAMES))
def name(request, monkeypatch):
    if request.param == "interpreter":
        monkeypatch.setitem(choice._BUILT_IN, "interpreter", adamas_interpreter.__name__)
    return chosen_device(request)


@pytest.fixture
def device(name):
    return choice.open_device(name)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "group"),
    on_each_device(NAMES, groups_of(CASES), {"cpu": groups_of(FOR_THE_CPU), "opencl": groups_of(FOR_POCL)}),
    indirect=["name"],
)
def test_results_and_gradients_match_the_interpreter(group, device):
    group.check(device)


@pytest.mark.slow
def test_a_product_wider_than_any_tile_is_right_and_every_tile_gives_the_same_bits(device):
    if not isinstance(device, GpuDevice):
        check_case(WIDE, device)
        return
    outputs, arrays = WIDE.graph()[:3:2], WIDE.arrays(2)
    tiles = device.runtime.tiles()
    if device.name.startswith("opencl") and not CHOSEN:  # One of each shape of a thread's share.
        tiles = {(tile.thread_rows, tile.thread_columns): tile for tile in tiles}.values()
    results = [Compiled(GpuDevice(device.runtime, tile), outputs, 2)(arrays, 2) for tile in tiles]
    assert len(results) > 1
    assert all(networks.same_weights(result, results[0]) for result in results)
    for actual, expected in zip(results[0], interpret(outputs, arrays, 2), strict=True):
        assert_close(actual, expected)


def test_functions_are_within_a_few_ulps_over_all_of_float32(device):
    check_functions(device)


def test_maxima_pass_nan_on_wherever_it_is(device):
    x = parameter("x", (ROWS, 2, 2, 1))
    outputs = [
        windows.pool("max_pool", x, Window((2, 2))),
        ops.max(x, (1, 2, 3)),
        ops.maximum(x, 5),
        ops.minimum(-5, x),
    ]
    pixels = np.where(np.eye(4), np.nan, [3, 1, 4, 2]).astype(np.float32).reshape(4, 2, 2, 1)
    for result in Compiled(device, outputs, 4)({"x": pixels}, 4):
        assert np.isnan(result).reshape(4, -1).sum(axis=1).tolist() == [1] * 4


def test_the_first_of_equal_maxima_takes_the_whole_gradient(device):
    x = parameter("x", (ROWS, 2, 2, 1))
    outputs = gradients(windows.pool("max_pool", x, Window((2, 2))), [x])
    (gradient,) = Compiled(device, outputs, 1)({"x": np.float32([1, 7, 7, 7]).reshape(1, 2, 2, 1)}, 1)
    assert gradient.ravel().tolist() == [0, 1, 0, 0]


@pytest.mark.parametrize("length", [19, 20])
def test_every_numeric_type_converts_as_numpy_does(device, length):
    arrays = {"bool": np.arange(length) % 3 == 0, "float64": np.linspace(-1e30, 1 / 3, length)}
    for dtype in (f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)):
        arrays[dtype] = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, *range(length - 2)], dtype)
    outputs = [as_float(parameter(dtype, (length,), dtype)) for dtype in arrays]
    for result, array in zip(Compiled(device, outputs, 1)(arrays, 1), arrays.values(), strict=True):
        np.testing.assert_array_equal(result, array.astype(np.float32))


def regressor(device):
    layers = [ad.Dense(33, "elu"), ad.Dropout(0.1), ad.Dense(20, "sigmoid"), ad.Dense(2)]
    return ad.Sequential([ad.Input((4,)), *layers], seed=1, device=device)


def weighted_curve():
    x = networks.points(601)[0].astype(np.float64)
    return {"x": x, "y": np.sin(x[:, :2]), "sample_weight": x[:, 3] + 1, "loss": "huber"}


def residual(device):
    images = ad.Input((12, 13, 1))
    x = ad.RandomTranslation(0.2, 0.2)(ad.RandomFlip()(images / 255))
    x = ad.BatchNormalization()(ad.Conv2D(8, 3, 2, use_bias=False)(x))
    x = x + ad.DepthwiseConv2D(3, padding="same", activation="gelu")(x)
    return ad.Model(images, ad.Dense(3, "softmax")(ad.GlobalAveragePooling2D()(x)), seed=0, device=device)


def reader(device):
    tokens = ad.Input((None,))
    x = ad.GaussianDropout(0.1)(ad.Embedding(11, 4, mask_zero=True, sparse_updates=True)(tokens))
    x = ad.Bidirectional(ad.LSTM(4, recurrent_dropout=0.2))(x)
    return ad.Model(tokens, ad.Dense(1, "sigmoid")(x), seed=0, device=device)


def constrained(device):
    table = ad.Embedding(11, 1, embeddings_constraint=ad.MaxNorm(0.1), sparse_updates=True)
    layers = [table, ad.GlobalAveragePooling1D(), ad.Activation("sigmoid")]
    return ad.Sequential([ad.Input((6,)), *layers], seed=0, device=device)


def regularized(device):
    dense = ad.Dense(4, "sigmoid", kernel_regularizer="l1_l2", activity_regularizer="l2")
    return ad.Sequential([ad.Input((4,)), dense], seed=0, device=device)


def pairs():
    x = networks.points(45)[0]
    return {"x": x, "y": x > 0, "loss": lambda y, outputs: ops.logsumexp(outputs @ y.T, 1) - outputs.mean()}


def sentences():
    x = np.random.default_rng(0).integers(0, 11, (45, 6))
    return {"x": x, "y": x[:, 0] > 5}


IMAGES = dict(zip("xy", networks.images(21), strict=True))
MODELS = {
    "residual": (residual, IMAGES, 16, ad.SGD(0.1, global_clipnorm=1)),
    "reader": (reader, sentences(), 16, ad.RMSprop(0.01)),
    "cnn": (networks.cnn, IMAGES, 16, ad.SGD(0.02, 0.9, nesterov=True)),
    "classifier": (networks.classifier, dict(zip("xy", networks.points(), strict=True)), 16, ad.Adam(0.01)),
    "composed": (networks.siamese, dict(zip("xy", networks.points(), strict=True)), 16, ad.SGD(0.1)),
    "accumulated, constrained and averaged": (
        constrained,
        sentences(),
        8,
        ad.SGD(0.5, 0.5, clipnorm=1, gradient_accumulation_steps=4, use_ema=True, ema_momentum=0.5),
    ),
    "regularized, on pairs of rows": (regularized, pairs(), 16, ad.SGD(0.5)),
    "regressor, hundreds of steps": (regressor, weighted_curve(), 2, ad.Adam()),
}
# On PoCL, "residual" trains convolutions, and test_steps.py trains pools, a recurrence and a composed model.
MODELS_FOR_POCL = [model for model in MODELS if model not in ("cnn", "composed", "reader")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "model"), on_each_device(NAMES, MODELS, {"opencl": MODELS_FOR_POCL}), indirect=["name"]
)
def test_with_one_seed_every_device_trains_to_the_cpus_weights(name, model):
    make, data, batch, optimizer = MODELS[model]
    ours, cpus = make(device=name), make(device="cpu")
    history, expected = (
        each.fit(**data, batch_size=batch, epochs=2, optimizer=optimizer, metrics=["accuracy"], verbose=False)
        for each in (ours, cpus)
    )
    for key, values in expected.items():
        assert history[key] == pytest.approx(values, rel=1e-4)
    for actual, wanted in zip(ours.get_weights(), cpus.get_weights(), strict=True):
        assert_close(actual, wanted, 1e-4)
    assert_close(ours.predict(data["x"]), cpus.predict(data["x"]), 1e-4)


@pytest.mark.slow
def test_every_device_fits_a_users_step_as_the_cpu_does(name):
    (weights, history), (cpus, expected) = (
        own_steps.outcome(own_steps.pairs, d, batch_size=12, validation=None) for d in (name, "cpu")
    )
    assert history == {key: pytest.approx(values, rel=1e-4) for key, values in expected.items()}
    for actual, wanted in zip(weights, cpus, strict=True):
        assert_close(actual, wanted, 1e-4, floor=1e-2)


def test_a_model_moves_between_devices_with_its_training_state(name, tmp_path):
    moved, stayed, (x, y) = networks.classifier(), networks.classifier(), networks.points()
    for device in (name, "cpu", name):
        moved = pickle.loads(pickle.dumps(moved.to(device)))
        assert moved.device.startswith(device)
        for model in (moved, stayed):
            model.fit(x, y, 16, optimizer=ad.Adam(0.01), metrics=["accuracy"], verbose=False)
    moved.save(tmp_path / "model")
    loaded = ad.load(tmp_path / "model", device=name)
    assert loaded.evaluate(x, y) == pytest.approx(stayed.evaluate(x, y), rel=1e-5)
    for actual, wanted in zip(
        loaded.gradients(x, y)[1], ad.load(tmp_path / "model", "cpu").gradients(x, y)[1], strict=True
    ):
        assert_close(actual, wanted)


def test_one_seed_gives_the_same_bits_in_one_fit_or_two(name):
    whole, halves, options = (
        networks.classifier(device=name),
        networks.classifier(device=name),
        {"metrics": ["accuracy"], "verbose": False},
    )
    whole.fit(*networks.points(), 16, 4, **options)
    for _ in range(2):
        halves.fit(*networks.points(), 16, 2, **options)
    assert networks.same_weights(whole, halves)


@pytest.mark.usefixtures("no_later_snapshot")
def test_bad_rows_and_divergence_are_handled_alike(name):
    model = networks.identity(device=name)
    assert np.isnan(model.predict([[1], [np.inf], [2], [np.nan]])).ravel().tolist() == [
        False,
        True,
        False,
        True,
    ]
    with pytest.raises(ad.DivergenceError, match="the loss was inf at step 3"):
        model.fit([1, 2, 1e30, 3], [0] * 4, 1, loss="mse", optimizer="sgd", shuffle=False, verbose=False)
    assert networks.same_weights(model, networks.identity())


def test_threads_get_the_serial_results(name):
    model, x = networks.classifier(device=name), networks.points(40_000)[0]
    batches = [x[n : n + (1, 130, 39_000)[n % 3]] for n in range(12)]
    with ThreadPoolExecutor(6) as threads:
        together = list(threads.map(model.predict, batches))
    for batch, actual in zip(batches, together, strict=True):
        np.testing.assert_array_equal(actual, model.predict(batch))
    assert_close(together[2], networks.classifier().predict(batches[2]))
