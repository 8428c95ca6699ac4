"""Integers and conditions in ops: exact on every device, and float32 wherever they always were."""

import pickle

import numpy as np
import pytest

import adamas as ad
from adamas import ops
from adamas.graph.composites import expand
from adamas.graph.interpreter import interpret
from adamas.graph.value import parameter
from adamas.nn.user_code import trace
from tests.support.typed_expressions import INTEGERS, Expressions, inputs, saturated

LARGE = np.array([2**53 + 1, -(2**24) - 1, 300])


def assert_same(actual, expected):
    np.testing.assert_array_equal(np.asarray(actual), expected, strict=True)


def as_tensors(arrays, device):
    return [ad.tensor(array, device, dtype=array.dtype) for array in arrays]


def test_random_expressions_are_numpys_in_the_interpreter():
    for seed in range(10):
        expressions, arrays = Expressions(seed, 30), inputs(seed)
        values = [parameter(str(n), array.shape, array.dtype.name) for n, array in enumerate(arrays)]
        results = expand(trace("function", expressions, *values), training=False)
        expressions.check(interpret(results, {str(n): array for n, array in enumerate(arrays)}), arrays)


@pytest.mark.slow
def test_random_expressions_are_numpys_under_jit(device):
    expressions, arrays = Expressions(100, 16), inputs(100, rows=9)
    expressions.check(ad.jit(expressions)(*as_tensors(arrays, device)), arrays)


@pytest.mark.slow
def test_random_expressions_are_numpys_on_tensors(device):
    expressions, arrays = Expressions(101, 6 if device == "cpu" else 2, depth=2), inputs(101)
    expressions.check(expressions(*as_tensors(arrays, device)), arrays)


def test_floats_saturate_and_nan_is_zero(device):
    floats = np.float32([np.nan, np.inf, -np.inf, *np.unique(inputs(0)[3])])
    results = ad.jit(lambda x: [x.astype(dtype) for dtype in (*INTEGERS, bool)])(ad.tensor(floats, device))
    assert_same(results.pop(), floats != 0)
    for result, dtype in zip(results, INTEGERS, strict=True):
        assert_same(result, saturated(floats, dtype))
        assert_same(ad.tensor(floats, dtype=dtype), saturated(floats, dtype))


def test_remainders_of_floats_are_exact(device):
    random = np.random.default_rng(0)
    hard = [0, 1, -1, 0.1, 6, -3, np.inf, -np.inf, np.nan, 2 * np.pi]
    numbers = np.float32([*hard, *random.normal(size=30) * 10.0 ** random.integers(-15, 20, 30)])
    quotients, remainders = ad.jit(divmod)(ad.tensor(numbers[:, None], device), numbers)
    with np.errstate(all="ignore"):
        expected = divmod(numbers[:, None], numbers)
    assert_same(remainders, expected[1])
    np.testing.assert_allclose(quotients.numpy(), expected[0], rtol=5e-7)


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (lambda n, x: n + 1, "int32"),
        (lambda n, x: n + np.int64(1), "int32"),
        (lambda n, x: n + True, "int32"),
        (lambda n, x: n * (x > 0), "int32"),
        (lambda n, x: n + np.arange(3), "int64"),
        (lambda n, x: n.clip(0), "int32"),
        (lambda n, x: n.sum(), "int64"),
        (lambda n, x: n @ n, "int64"),
        (lambda n, x: ops.stack([n, n.astype("uint8")]), "int32"),
        (lambda n, x: ops.broadcast_to(n, (2, 3)).T, "int32"),
        (lambda n, x: n.astype("uint8") < 2**70, "bool"),
        (lambda n, x: (x > 0) ^ (n > 0), "bool"),
        *(
            (function, "float32")
            for function in (
                lambda n, x: n * 0.5,
                lambda n, x: n + 1.0,
                lambda n, x: n + x,
                lambda n, x: n / 2**40,
                lambda n, x: n**2.0,
                lambda n, x: n @ x,
                lambda n, x: n[:1].mean(),
                lambda n, x: ops.log_softmax(n),
                lambda n, x: x + np.arange(3),
                lambda n, x: (x > 0) + (x > 0),
                lambda n, x: -(x > 0),
                lambda n, x: (x > 0).sum(),
                lambda n, x: ops.where(x > 0, 1, 0),
                lambda n, x: ops.concatenate([x > 0, x > 1]),
            )
        ),
    ],
)
def test_values_and_tensors_agree_on_a_results_type(function, dtype):
    traced = trace("function", function, parameter("n", (3,), "int32"), parameter("x", (3,)))
    numbers = np.array([3, -1, 2])
    result = function(ad.tensor(numbers, dtype="int32"), ad.tensor(numbers))
    assert traced.dtype == result.dtype == dtype
    (expected,) = interpret(expand([traced], training=False), {"n": numbers, "x": numbers})
    np.testing.assert_allclose(result.numpy(), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda n: n + 300, '300 does not fit in uint8. Convert the array with astype."int32"'),
        (lambda n: ops.where(n > 0, n, -1), "-1 does not fit in uint8"),
        (lambda n: n**-1, "no negative power"),
        (lambda n: n << 1.0, "takes integers"),
        (lambda n: n & 1.0, "take integers or conditions"),
        (lambda n: n.astype("float64"), "A dtype is one of"),
        (lambda n: n.astype(None), "A dtype is one of"),
        (lambda n: ad.grad(lambda n: (n * 0.5).sum())(n), "has no gradient"),
    ],
)
def test_mistakes_are_explained(function, message):
    for run in (function, ad.jit(function)):
        with pytest.raises(ad.AdamasError, match=message):
            run(ad.tensor([1, 2], dtype="uint8"))


def test_integer_arrays_are_float32_under_jit_unless_they_are_cast():
    function = ad.jit(lambda x: (x + 0, x[::-1].astype("int64"), x.astype("uint8"), ops.cast(LARGE, int)))
    for _ in range(3):  # Later calls try the native entry, which must tell integers from floats.
        for x in (LARGE, LARGE, np.float32(LARGE), np.float32(LARGE), LARGE.tolist(), LARGE.astype("int16")):
            same, exact, small, constant = function(x)
            assert_same(same, np.float32(x))
            assert_same(exact, np.int64(x[::-1]))
            assert_same(
                small, saturated(x, "uint8") if isinstance(x[0], np.floating) else np.int64(x).astype("u1")
            )
            assert_same(constant, LARGE)
    assert_same(ad.jit(lambda x: ops.reshape(LARGE, (3, 1)).astype(int) + x.astype(int))(0.0), LARGE[:, None])


def test_ops_take_arrays_and_weights():
    assert_same(ops.cast(LARGE, "int64"), LARGE)
    assert_same(ops.bitwise_and(LARGE, 3), LARGE & 3)
    assert_same(ops.left_shift(1, np.int32([3, 30])), np.int32([8, 2**30]))
    weight = ad.Weight([2.5, -1])
    assert_same(ad.jit(lambda: weight % 2 + weight // 2)(), np.float32([1.5, 0]))


def test_a_cast_to_float32_rounds():
    there_and_back = ad.jit(lambda n: n.astype("float32").astype("int64"))
    assert_same(there_and_back(ad.tensor(LARGE, dtype=int)), LARGE.astype("float32").astype("int64"))


BYTES = np.uint8([[200, 3, 255], [25, 35, 0]])
STACK = np.arange(12).reshape(2, 3, 2) * 70_001
EXACT = {
    "matrix": lambda xp, x: x @ STACK[0],
    "stack": lambda xp, x: xp.matmul(x, STACK),
    "vector": lambda xp, x: x @ [2**40, 1, 3],
    "on the right": lambda xp, x: STACK[0].T @ x.T,
    "einsum": lambda xp, x: xp.einsum("ij,kjl,kl->il", x, STACK, STACK[:, 0]),
    "dot": lambda xp, x: xp.dot(x[0], LARGE),
    "cross": lambda xp, x: xp.cross(x, LARGE),
    "stacked": lambda xp, x: xp.stack([x[0], LARGE]),
    "search": lambda xp, x: xp.searchsorted(2**53 + np.arange(300), x.astype("int64") + 2**53),
    "table": lambda xp, x: xp.take(LARGE, x % 3),
    "round": lambda xp, x: xp.round(x.astype("int32") * 1_000_001 - 10, -1),
}


@pytest.mark.parametrize("function", EXACT.values(), ids=EXACT)
def test_composed_ops_do_not_round_integers(function):
    expected, x = function(np, BYTES).tolist(), parameter("x", BYTES.shape, "uint8")
    (traced,) = expand([trace("function", lambda x: function(ops, x), x)], training=False)
    assert interpret([traced], {"x": BYTES})[0].tolist() == expected
    assert function(ops, ad.tensor(BYTES, dtype="uint8")).numpy().tolist() == expected


def test_sums_and_products_of_bytes_do_not_wrap_round():
    x = ad.tensor([200, 200], dtype="uint8")
    assert_same(ops.segment_sum(x, [0, 0]), [400])
    assert_same(ops.einsum("i,i->i", x, x), [40_000, 40_000])
    assert_same(ops.outer(x[:1], x[:1]), [[40_000]])
    assert_same(x @ [0.5, 1], np.float32(300))
    square = ad.tensor([[2**30 + 1]], dtype="int64")
    square @= square
    assert_same(square, [[(2**30 + 1) ** 2]])


def test_arrays_of_large_integers_are_ordered_and_moved_exactly():
    times = 2**60 + np.array([2, 3, 1])
    assert_same(ops.sort(times), np.sort(times))
    assert (ops.argmax(times), ops.argmin(times), ops.searchsorted(np.sort(times), times[0])) == (1, 2, 1)
    assert_same(ops.full((3,), times.tolist(), "int64"), times)
    assert_same(ops.bitwise_not(times), ~times)
    with pytest.raises(ad.AdamasError, match="300 does not fit in uint8"):
        ops.full((2,), 300, "uint8")


def test_no_gradient_flows_through_an_integer():
    gradient = ad.grad(lambda x, n: (x * x.astype("int32") + x * n).sum())
    assert_same(gradient(ad.tensor([1.5, -2.5]), ad.tensor([10, 20], dtype="uint8")), np.float32([11, 18]))


@pytest.mark.slow
def test_long_reductions_of_integers_are_exact(device):
    array = np.random.default_rng(0).integers(-(2**62), 2**62, (9000, 3))

    def reductions(x):
        return x.sum(0), x.sum(), (x | -(2**62)).max(0), x.astype("int32").min(), x[:1500].cumsum(0)

    for function in (ad.jit(reductions), reductions if device == "cpu" else lambda x: [x.sum(0)]):
        for result, expected in zip(function(*as_tensors([array], device)), reductions(array), strict=False):
            assert_same(result, expected)


def test_a_tensor_keeps_its_type_and_changes_in_place():
    x = ad.tensor(LARGE, dtype="int64")
    assert ad.tensor(LARGE).dtype == np.float32
    for same in (x.copy(), ad.tensor(x), x.to("cpu"), pickle.loads(pickle.dumps(x)), x[::-1][::-1]):
        assert_same(same, LARGE)
    small = x.astype("uint8")
    small += ad.tensor([255, 2, 3], dtype="int32")
    small[1:] //= 2
    small[0] = 9.9
    assert_same(small, np.uint8([9, 0, 23]))
    assert "abcdefghij"[small[0]] == "j"
    assert x[0].item() == 2**53 + 1
    assert repr(small).endswith("dtype='uint8')")
    for mistake in (lambda: small.__itruediv__(2), lambda: small.__setitem__(0, 256)):
        with pytest.raises(ad.AdamasError, match="does not fit"):
            mistake()
    with pytest.raises(ad.AdamasError, match="does not fit"):
        ad.tensor([[1], [-1]], dtype="uint8")


def test_integers_are_shared_with_numpy_and_by_dlpack():
    array = np.arange(6, dtype=np.int32).reshape(2, 3).T
    shared = ad.tensor(array, dtype="int32", copy=False)
    shared <<= 1
    assert_same(np.from_dlpack(shared), array)
    assert array[2, 1] == 10
    assert np.shares_memory(np.from_dlpack(shared), array)
    with pytest.raises(ad.AdamasError, match="cannot be shared"):
        ad.tensor(array, dtype="int64", copy=False)
