import itertools
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from hypothesis.extra import numpy as nps

import adamas as ad
from adamas.tracing import eager_matmul
from adamas.tracing.eager_context import EagerContext
from tests.support.guarded import CHIPS, assert_close, fenced, guarded_device
from tests.support.layouts import Twins, assert_same

LENGTHS = st.sampled_from([0, 1, 1, 2, 5, 6, 7, 16, 17, 33, 100, 270])
RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("shape", [(4, 4, 4), (64, 64, 64), (97, 530, 301), (600, 70, 40)])
def test_all_eight_orders_give_the_same_bits_and_copy_nothing(shape):
    rows, depth, columns = shape
    a, b = (RANDOM.normal(size=size).astype(np.float32) for size in ((rows, depth), (depth, columns)))
    first = ad.matmul(a, b)
    assert (type(first), first.flags.c_contiguous) == (np.ndarray, True)
    assert_close(first, a.astype(float) @ b, 1e-6)
    for orders in itertools.product("CF", repeat=3):
        *operands, out = (
            np.array(x, order=order) for x, order in zip((a, b, first * 0), orders, strict=True)
        )
        tracemalloc.start()
        result = ad.matmul(*operands, out=out)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert (result is out, peak < 10_000) == (True, True)
        np.testing.assert_array_equal(out, first)


@settings(max_examples=80)
@given(data=st.data(), rows=LENGTHS, depth=LENGTHS, columns=LENGTHS)
def test_matrices_with_any_strides(device, data, rows, depth, columns):
    a, b, out = (Twins(data, shape, device) for shape in ((rows, depth), (depth, columns), (rows, columns)))
    given = [
        x.tensor.numpy() if device == "cpu" and data.draw(st.booleans()) else x.tensor for x in (a, b, out)
    ]
    assert ad.matmul(*given) is given[2]
    out.array[...] = a.array @ b.array
    for twins in (a, b, out):
        twins.assert_alike()


@settings(max_examples=40)
@given(
    data=st.data(),
    shapes=nps.mutually_broadcastable_shapes(signature=np.matmul.signature, max_dims=2, max_side=4),
)
def test_vectors_and_stacks_follow_numpy(device, data, shapes):
    a, b = (Twins(data, shape, device) for shape in shapes.input_shapes)
    assert_same(a.tensor @ b.tensor, a.array @ b.array)
    assert_same(a.array @ b.tensor, a.array @ b.array)


@pytest.mark.parametrize(
    "shapes",
    [((3, 40, 50), (2, 1, 50, 30)), ((2, 3, 40, 50), (50, 30)), ((900, 700), (700,)), ((900,), (900, 70))],
)
def test_large_stacks_and_vectors(device, shapes):
    a, b = (RANDOM.integers(-4, 5, shape).astype(np.float32) for shape in shapes)
    assert_same(ad.tensor(a, device) @ b, a @ b)


@pytest.mark.slow
@pytest.mark.parametrize("chip", CHIPS)
def test_every_chip_multiplies_maps_and_reduces(chip):
    context = EagerContext(guarded_device(chip))
    a, b = (RANDOM.integers(-4, 5, shape).astype(np.float32) for shape in ((107, 300), (300, 1103)))
    for order in (lambda x: fenced(x), lambda x: fenced(x.T).T):
        left, right = context.from_numpy(order(a)), context.from_numpy(order(b))
        out = eager_matmul.matmul(context, order(a), order(b), None)
        np.testing.assert_array_equal(context.eager.to_host(out), a @ b)
        for axis in (0, 1):
            found = context.reduce("sum", ad.ops.square, right, [axis])
            np.testing.assert_array_equal(context.eager.to_host(found), (b * b).sum(axis))
        found = context.apply(ad.ops.maximum, [left, context.from_numpy(fenced(a[::-1]))])
        np.testing.assert_array_equal(context.eager.to_host(found), np.maximum(a, a[::-1]))


@pytest.mark.parametrize("dtype", ["f8", ">f4", "i4", "?"])
def test_other_types_are_converted(dtype):
    a, out = RANDOM.integers(0, 2, (9, 9)).astype(dtype), np.zeros((9, 18))[:, ::2]
    expected = a.astype("f") @ a.astype("f")
    np.testing.assert_array_equal(ad.matmul(a, a.tolist()), expected, strict=True)
    np.testing.assert_array_equal(ad.matmul(a, a, out), expected)


def test_misaligned_and_broadcast_operands():
    a = np.frombuffer(b"." + np.arange(400, dtype="f").tobytes(), "f", offset=1).reshape(20, 20)
    b = np.broadcast_to(np.arange(20, dtype="f"), (20, 20))
    np.testing.assert_array_equal(ad.matmul(a, b), a @ b)
    np.testing.assert_array_equal(ad.matmul(b.T, a[0]), b.T @ a[0])


@pytest.mark.filterwarnings("ignore:.*broadcast_array", "ignore:Numpy has detected")
def test_an_out_that_was_broadcast_is_assigned_to_as_numpy_would():
    a, row = np.ones((40, 600), np.float32), np.zeros(40, np.float32)
    repeated = np.lib.stride_tricks.as_strided(row, (40, 40), (0, 4))
    marked = np.broadcast_arrays(np.zeros((40, 40), np.float32), np.zeros((2, 1, 1)))[0][0]
    for out in (repeated, marked):
        assert (ad.matmul(a, a.T, out=out) == 600).all()
    with pytest.raises(ad.AdamasError, match="broadcast array"):
        ad.tensor(repeated, copy=False).__iadd__(1)


def test_out_may_be_an_operand(device):
    a = RANDOM.integers(-4, 5, (40, 40)).astype(np.float32)
    array, tensor = a.copy(), ad.tensor(a, device)
    tensor @= tensor.T
    assert_same(tensor, a @ a.T)
    np.testing.assert_array_equal(ad.matmul(array, array.T, out=array), a @ a.T)


def test_nan_reaches_its_own_row_and_column_only():
    a, b = np.ones((7, 5), np.float32), np.zeros((5, 19), np.float32)
    a[6, 4], b[0, 18] = np.inf, np.nan
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(ad.matmul(a, b), a @ b)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"b": np.ones((2, 3), "f")}, r"but got \(2, 3\) and \(2, 3\)"),
        ({"b": 2.0}, r"but got \(2, 3\) and \(\)"),
        ({"a": np.ones((4, 2, 3)), "b": np.ones((5, 3, 2))}, "do not broadcast"),
        ({"a": np.ones((2, 3), complex)}, "real numbers"),
        ({"a": np.ma.masked_equal(np.ones((2, 3), "f"), 1)}, "masked"),
        ({"out": np.zeros((2, 3), "f")}, r"of shape \(2, 2\)"),
        ({"out": np.zeros((2, 2), "i")}, "float32 or float64"),
        ({"out": np.broadcast_to(np.float32(0), (2, 2))}, "read-only"),
        ({"out": [[0, 0], [0, 0]]}, "must be a NumPy array"),
    ],
)
def test_mistakes_are_explained(arguments, message):
    with pytest.raises(ad.AdamasError, match=message):
        ad.matmul(**{"a": np.ones((2, 3), "f"), "b": np.ones((3, 2), "f"), **arguments})


def test_no_reference_is_kept_or_lost():
    a, out = np.ones((3, 3), "f"), np.ones((3, 3), "f")

    def counts():
        for destination in (None, out, a, out.astype(float)) * 100:
            ad.matmul(a * 0, a, destination)
        return [sys.getrefcount(thing) for thing in (a, out)]

    assert counts() == counts()
    assert sys.getrefcount(ad.matmul(a, a)) == sys.getrefcount(a @ a)


def test_threads_get_the_serial_results():
    matrices = [RANDOM.normal(size=(n, n)).astype(np.float32) for n in (8, 90, 130, 260) * 40]
    with ThreadPoolExecutor(8) as threads:
        together = list(threads.map(ad.matmul, matrices, matrices))
    assert all(np.array_equal(y, ad.matmul(x, x)) for x, y in zip(matrices, together, strict=True))
