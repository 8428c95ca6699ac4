import copy
import pickle

import numpy as np
import pytest

from adamas import AdamasError, keras
from tests.keras_backend.traces import traced

ops = keras.ops
NUMBER_TYPES = ["bool", "uint8", "int8", "uint16", "int16", "uint32", "int32", "float32"]


def test_a_tensor_behaves_as_an_array_does():
    x = ops.convert_to_tensor([[1.5, -2.0], [0.0, 4.0]]) * 2
    assert (x.shape, x.ndim, x.size, len(x)) == ((2, 2), 2, 4, 2)
    assert x.dtype == "float32" == x.dtype.name
    assert x.dtype == np.float32
    assert [row.tolist() for row in x] == [[3, -4], [0, 8]]
    assert (float(x[0, 0]), int(x[0, 1]), bool(x[1, 0]), f"{x[1, 1]:.1f}") == (3.0, -4, False, "8.0")
    assert "abc"[ops.argmax(x[1])] == "b"
    assert (str(x[0]), repr(x[0])) == ("[ 3. -4.]", "Tensor([ 3., -4.], dtype=float32)")
    for same in (pickle.loads(pickle.dumps(x)), copy.deepcopy(x), np.zeros(2) + x, x + np.zeros(2)):
        assert ops.is_tensor(same)
        assert (same.dtype, same.tolist()) == (x.dtype, x.tolist())
    with pytest.raises(ValueError, match="ambiguous"):
        bool(x)
    with pytest.raises(TypeError, match="no length"):
        len(x[0, 0])


def test_no_change_to_an_array_reaches_a_tensor():
    array = np.ones(2000, "float32")
    x = ops.convert_to_tensor(array)
    array[:] = x.numpy()[:] = np.asarray(x)[:] = 5
    assert float(ops.sum(x)) == 2000


@pytest.mark.slow
def test_matplotlib_draws_tensors():
    from matplotlib.figure import Figure

    axes, x = Figure().subplots(), ops.arange(4.0)
    np.testing.assert_array_equal(axes.plot(x, x * x)[0].get_ydata(), [0, 1, 4, 9])
    np.testing.assert_array_equal(axes.imshow(ops.eye(2)).get_array(), np.eye(2))
    np.testing.assert_array_equal(axes.scatter(x, x, c=x).get_array(), range(4))
    np.testing.assert_array_equal(axes.hist(x, 2)[0], [2, 2])


@pytest.mark.parametrize(
    ("given", "dtype"),
    [
        *[(True, "bool"), (1, "int32"), (1.0, "float32"), ([], "float32"), ([1, 2.5], "float32")],
        *[(np.ones(2), "float32"), (np.ones(2, int), "int32"), (np.ones(2, "uint64"), "uint32")],
        *[(np.ones(2, "float16"), "float16"), (np.int8(3), "int8"), (np.ones((0, 3), bool), "bool")],
    ],
)
def test_a_conversion_gives_the_type_that_jax_gives(given, dtype):
    x = ops.convert_to_tensor(given)
    assert x.dtype == dtype == x.numpy().dtype
    np.testing.assert_array_equal(x, given)


@pytest.mark.parametrize("source", NUMBER_TYPES)
def test_integers_wrap_round_and_floats_saturate(source):
    array = np.array([0, 1, -1, 127, 128, -129, 300, 70_000, -(2**31)]).astype(source)
    for dtype in NUMBER_TYPES:
        saturates = source == "float32" and "int" in dtype
        expected = array.astype(float).clip(np.iinfo(dtype).min, np.iinfo(dtype).max) if saturates else array
        for result in (ops.cast(array, dtype), ops.cast(ops.convert_to_tensor(array), dtype)):
            np.testing.assert_array_equal(result, expected.astype(dtype), strict=True)


def test_each_op_rounds_to_float32_and_half_precision_is_rounded_when_read():
    assert float((ops.array(1e8) + 1) - 1e8) == 0
    assert bool(ops.array([0.1]) == 0.1)
    third = ops.ones(1, "float16") / 3
    np.testing.assert_array_equal(third, np.float16([1 / 3]), strict=True)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (1j, "complex"),
        ("a", "strings"),
        (np.array([2**40]), "does not fit in int32"),
        (2**31, "does not fit"),
    ],
)
def test_what_no_tensor_can_hold_is_refused(given, words):
    with pytest.raises(AdamasError, match=words):
        ops.convert_to_tensor(given)


@pytest.mark.filterwarnings("ignore:float64 was asked for")
def test_a_layer_of_float64_is_refused():
    with pytest.raises(AdamasError, match=r"float64, which the layer 'fine' \(ReLU\)"):
        keras.layers.ReLU(dtype="float64", name="fine")(np.ones((1, 2)))


@pytest.mark.parametrize(
    "ask",
    [
        lambda x: ops.cast(x, "float64"),
        lambda x: ops.zeros_like(x, np.float64),
        lambda x: x.astype("float64"),
        lambda x: keras.random.normal(x.shape, dtype="float64"),
    ],
)
def test_an_op_in_float64_is_refused_in_a_layer_and_warned_of_outside(ask):
    x = ops.ones((1, 2))
    with pytest.raises(AdamasError, match="the type float64 in the layer 'fine'"):
        keras.layers.Lambda(ask, name="fine")(x)
    with pytest.warns(UserWarning, match="computes in float32"):
        assert ask(x).dtype == "float32"


@pytest.mark.filterwarnings("error")
def test_data_of_float64_becomes_float32():
    x = np.ones((2, 2))
    results = [ops.normalize(x), keras.Variable(x)]
    results += [keras.layers.Dense(1)(x), keras.losses.huber(x, x), keras.metrics.Mean()(x)]
    assert {each.dtype for each in results} == {"float32"}


def test_an_input_may_be_declared_float64():
    x = keras.Input((2,), dtype="float64")
    with pytest.warns(UserWarning, match="computes in float32"):
        assert keras.Model(x, x * 2)(np.ones((1, 2))).tolist() == [[2, 2]]


def test_an_unsupported_type_names_the_layer():
    layer = keras.layers.Lambda(lambda x: ops.cast(x, "complex64"), name="phase")
    with pytest.raises(AdamasError, match=r"complex64 in the layer 'phase' \(Lambda\)"):
        layer(np.ones((1, 2)))


def test_in_a_trace_only_what_is_known_can_be_read():
    def scaled(x):
        assert repr(x) == "Tensor(traced, shape=(2,), dtype=float32)"
        with pytest.raises(AdamasError, match="run_eagerly=True"):
            bool(x[0] > 0)
        return x * int(ops.sum(ops.arange(4)))

    np.testing.assert_array_equal(traced(scaled, [1.0, 2.0]), [6, 12])
