import copy
import operator
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from hypothesis.extra import numpy as nps

import adamas as ad
from adamas.graph.composites import expand
from adamas.graph.interpreter import interpret
from adamas.graph.value import parameter
from tests.support.guarded import assert_close
from tests.support.layouts import Twins, assert_same

X = np.random.default_rng(0).normal(size=(5, 37)).astype(np.float32)
SHAPES = (
    st.lists(st.sampled_from([0, 1, 1, 2, 3, 3, 5, 9, 40, 70]), max_size=4)
    .map(tuple)
    .filter(lambda shape: np.prod(shape) < 20_000)
)


@settings(max_examples=60)
@given(data=st.data(), shape=SHAPES)
def test_views_are_numpys_and_copy_nothing(device, data, shape):
    x = Twins(data, shape, device)
    key = data.draw(nps.basic_indices(shape, allow_newaxis=True, max_dims=4))
    key = key if isinstance(key, tuple) else (key,)
    key = (*key, ...) if np.isscalar(x.array[key]) else key
    array, tensor = x.array[key].T, x.tensor[key].T
    assert_same(tensor, array)
    array[...] = tensor[...] = 7
    x.assert_alike()


@settings(max_examples=150)
@given(data=st.data(), factors=st.lists(st.sampled_from([1, 2, 2, 3]), max_size=5))
def test_a_reshape_is_a_view_whenever_numpys_is(data, factors):
    def shape():
        own = data.draw(st.permutations(factors))
        cuts = sorted(data.draw(st.lists(st.integers(0, len(own)), max_size=3)))
        return tuple(int(np.prod(part)) for part in np.split(own, cuts))

    x, new = Twins(data, shape(), "cpu"), shape()
    array, tensor = x.array.reshape(new), x.tensor.reshape(-1, *new[1:])
    assert_same(tensor, array)
    assert np.shares_memory(tensor, x.tensor) == np.shares_memory(array, x.array)


@settings(max_examples=60)
@given(data=st.data(), shape=SHAPES)
def test_arithmetic_broadcasts_in_any_layout(device, data, shape):
    other = [data.draw(st.sampled_from([n, n, 1])) for n in shape][data.draw(st.integers(0, 2)) :]
    a, b = Twins(data, shape, device), Twins(data, other, device)
    assert_same(b.tensor - a.tensor, b.array - a.array)
    a.array -= b.array
    a.tensor -= b.tensor
    a.assert_alike()
    b.assert_alike()


@settings(max_examples=60)
@given(data=st.data(), shape=SHAPES, name=st.sampled_from(["sum", "max"]), keepdims=st.booleans())
def test_reductions_over_any_axes_in_any_layout(device, data, shape, name, keepdims):
    x, axis = Twins(data, shape, device), data.draw(st.none() | nps.valid_tuple_axes(len(shape)))
    try:
        expected = getattr(x.array, name)(axis, keepdims=keepdims)
    except ValueError:
        with pytest.raises(ad.AdamasError, match="empty axis"):
            x.tensor.max(axis)
    else:
        assert_same(getattr(x.tensor, name)(axis, keepdims=keepdims), expected)


@pytest.mark.parametrize("shape", [(700, 900), (200_003, 3), (3, 200_003)])
def test_large_arrays_are_shared_among_threads_in_either_order(device, shape):
    a = np.random.default_rng(0).integers(-4, 5, shape).astype(np.float32)
    c, f = ad.tensor(a, device), ad.tensor(np.asfortranarray(a), device)
    assert_same(c - f[::-1], a - a[::-1])
    for tensor in (c, f):
        for axis in (0, 1, None):
            assert_same(tensor.sum(axis), a.sum(axis))


def test_a_long_sum_does_not_lose_its_small_terms(device):
    tenths = ad.tensor(np.full((4_000_000, 2), 0.1), device)
    for total in (lambda x: x.sum(0), lambda x: x.sum() / 2):
        for way in (total, ad.jit(total)):
            np.testing.assert_allclose(way(tenths), 400_000, rtol=5e-6)


@pytest.mark.parametrize("name", ["mean", "min", "var", "std", "any", "all"])
def test_the_other_reductions_are_numpys_and_numpy_calls_them(device, name):
    x = X + 1000 if name in ("var", "std") else np.maximum(X, -1) + 1
    for options in (
        {},
        {"axis": 0},
        {"axis": -1, "keepdims": True},
        *[{"axis": 0, "ddof": 1}] * (name == "std"),
    ):
        found = getattr(np, name)(ad.tensor(x, device), **options)
        assert isinstance(found, ad.Tensor)
        np.testing.assert_allclose(found, getattr(np, name)(x.astype(float), **options), rtol=2e-5)


_BINARY = ["add", "sub", "mul", "truediv", "lt", "le", "gt", "ge", "eq", "ne"]


@pytest.mark.parametrize("name", _BINARY)
def test_operators_take_tensors_arrays_and_numbers_on_either_side(device, name):
    function, x = getattr(operator, name), np.array([1.5, -2, 3, np.nan, np.inf], np.float32)
    tensor = ad.tensor(x, device)
    with np.errstate(all="ignore"):
        for other in (3, np.float64(1.5), x[::-1].tolist(), ad.tensor(x[::-1], device)):
            plain = np.asarray(other, np.float32)
            assert_same(function(tensor, other), function(x, plain))
            assert_same(function(other, tensor), function(plain, x))
        assert_same(function(x[:, None], tensor), function(x[:, None], x))


def test_booleans(device):
    x = ad.tensor(X, device)
    assert_same(~(x > 0) & (x > -1) | (x > 1), ~(X > 0) & (X > -1) | (X > 1))
    assert_same((x > 0).T[::2].copy(), (X > 0).T[::2])
    assert ((x > 0).sum().item(), bool((x == x).all()), x == None) == ((X > 0).sum(), True, False)  # noqa: E711
    mask = x > 0
    mask[1], mask[2] = True, 0
    assert mask.numpy()[1:3].tolist() == [[True] * 37, [False] * 37]


def test_powers_are_numpys_at_the_edges_too(device):
    edges = np.array([0, 1, -1, 2, -2, 3, -3, 0.5, -0.5, 2.5, np.inf, -np.inf, np.nan], np.float32)
    tensor = ad.tensor(edges, device)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(tensor[:, None] ** tensor, edges[:, None] ** edges, rtol=2e-6)
        for exponent in (0, 3, -2, 0.5):
            np.testing.assert_allclose(tensor**exponent, edges**exponent, rtol=2e-7)
        np.testing.assert_allclose(2**tensor, 2**edges, rtol=2e-6)


_ARGUMENTS = {
    "clip": lambda x: (x, -0.5, x[0]),
    "concatenate": lambda x: ([x, x[:2]],),
    "dot_product_attention": lambda x: (x[None, :2, None, :8], x[None, :, None, 8:16], x[None, :, None, :3]),
    "equal": lambda x: (x, x[1]),
    "gelu": lambda x: (x, True),
    "leaky_relu": lambda x: (x, 0.3),
    "maximum": lambda x: (0.5, x),
    "minimum": lambda x: (x, x[2]),
    "pad": lambda x: (x, [(1, 0), (2, 3)]),
    "reshape": lambda x: (x.T, (5, -1)),
    "softmax": lambda x: (x, 0),
    "arctan2": lambda x: (x, x[2]),
    "expand_dims": lambda x: (x, 1),
    "one_hot": lambda x: (ad.ops.argmax(x, 1), x.shape[1]),
    "split": lambda x: (x, [1, -2], 1),
    "squeeze": lambda x: (x[:1],),
    "stack": lambda x: ([x, x * 2], 1),
    "take_along_axis": lambda x: (x, ad.ops.argmax(x, 0, keepdims=True), 0),
    "broadcast_to": lambda x: (x[0], (2, *x.shape)),
    "where": lambda x: (x > 0, x, 2.0),
    **dict.fromkeys(["dot", "matmul"], lambda x: (x, x.T)),
    "einsum": lambda x: ("ij,kj->ik", x, x),
    "outer": lambda x: (x[0], x[1]),
    "tensordot": lambda x: (x, x),
    "cast": lambda x: (x * 9, "int32"),
    "bitwise_not": lambda x: ((x * 9).astype("int64"),),
    **dict.fromkeys(
        ["bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift"],
        lambda x: ((x * 9).astype("int32"), 3),
    ),
    **dict.fromkeys(["logical_and", "logical_or", "logical_xor"], lambda x: (x > 0, x[1])),
    **dict.fromkeys(["floor_divide", "mod"], lambda x: (x, x[1])),
    **dict.fromkeys(["log", "log1p", "sqrt"], lambda x: (abs(x),)),
}


_COMPARED_WITH_NUMPY = ("arithmetic", "creation", "gathering", "matrices", "rearranging", "scattering")
_COMPARED_WITH_NUMPY += ("sorting", "statistics", "transcendental")
"""The ops of these modules are made of the others, and `tests/graph/ops/` runs them on tensors."""


def is_tested_here(name):
    module = getattr(ad.ops, name).__module__.rpartition(".")[2]
    return name in _ARGUMENTS or module not in ("random", *_COMPARED_WITH_NUMPY)


@pytest.mark.parametrize("name", list(filter(is_tested_here, ad.ops.__all__)))
def test_every_op_runs_at_once_as_the_interpreter_defines_it(device, name):
    def call(x):
        result = getattr(ad.ops, name)(*_ARGUMENTS.get(name, lambda x: (x,))(x))
        return result[1] if name == "split" else result

    (expected,) = interpret(expand([call(parameter("x", X.shape))], training=False), {"x": X})
    assert_close(call(ad.tensor(X, device)).numpy().astype(float), expected.astype(float), 2e-6)


@pytest.mark.parametrize("key", [np.s_[:-1], np.s_[:0:-1], np.s_[2]])
def test_an_update_reads_its_operand_before_it_writes(device, key):
    array, tensor = X.copy(), ad.tensor(X, device)
    array[1:] += array[key].copy()
    tensor[1:] += tensor[key]
    assert_same(tensor, array)
    array[:, :5], tensor[:, :5] = array[:, :5].T.copy(), tensor[:, :5].T
    assert_same(tensor, array)


def test_one_element_is_a_copy_as_in_numpy(device):
    def shuffled(x):
        x[0, 0], x[0, 1] = x[0, 1], x[0, 0]
        total = x[1][0]
        for each in x[2, :3]:
            total += each
        x[3, 3] += total
        x[4] = x[None, :1]
        return x

    assert_same(shuffled(ad.tensor(X, device)), shuffled(X.copy()))


@pytest.mark.parametrize("name", ["iadd", "isub", "imul", "itruediv"])
def test_an_array_is_updated_in_place_by_a_tensor(device, name):
    array, update = X.astype(float), getattr(operator, name)
    assert update(array, ad.tensor(X[0], device)) is array
    np.testing.assert_array_equal(array, update(X.astype(float), X[0]))


def test_numpys_other_functions_give_arrays(device):
    x = ad.tensor(X, device)
    for function in (np.sin, np.prod, lambda x: np.reshape(x, -1, order="F"), lambda x: np.add.outer(x, x)):
        found = function(x)
        assert not isinstance(found, ad.Tensor)
        np.testing.assert_array_equal(found, function(X))


def test_a_new_shape_compiles_nothing(device, monkeypatch):
    def use(rows, columns):
        a = np.arange(rows * columns, dtype=np.float32).reshape(rows, columns) % 5
        x = ad.tensor(a, device)
        assert_same((x * rows + x[0]).sum(0), (a * rows + a[0]).sum(0))
        assert_same(x @ x.T, a @ a.T)

    use(9, 40)
    monkeypatch.delattr("adamas.kernels.language.Builder.emit")
    for shape in ((10, 41), (11, 57), (16, 33)):
        use(*shape)


def test_a_tensor_is_a_copy_unless_it_is_asked_to_share():
    array = np.asfortranarray(X)[::-1]
    copied, shared = ad.tensor(array), ad.tensor(array, copy=False)
    assert (np.shares_memory(copied, array), np.shares_memory(shared, array)) == (False, True)
    assert (copied + 1).numpy().flags.f_contiguous
    assert np.shares_memory(copied.numpy(), np.asarray(copied))
    assert not np.shares_memory(copied.numpy(), np.array(copied))
    assert (copied.shape, copied.ndim, copied.size, copied.dtype, copied.device) == (
        (5, 37),
        2,
        185,
        "f4",
        "cpu",
    )
    spread = ad.tensor(np.broadcast_to(1.0, (2, 2)))
    spread[0] = 5
    assert spread.numpy().tolist() == [[5, 5], [1, 1]]
    array.flags.writeable = False
    with pytest.raises(ad.AdamasError, match="read-only"):
        ad.tensor(array, copy=False)[0] = 1
    with pytest.raises(ad.AdamasError, match="float64 cannot be shared"):
        ad.tensor(np.zeros(3), copy=False)


def test_a_tensor_moves_prints_pickles_and_feeds_a_model(device):
    x = ad.tensor([[1, 2], [3, 4]], device)
    assert x.to(device) is x
    for other in (x.to("cpu").to(device), pickle.loads(pickle.dumps(x)), copy.deepcopy(x), ad.tensor(x)):
        assert other.device == x.device
        assert_same(other, x.numpy())
    assert repr(x[0]) == f"tensor([1., 2.], device={x.device!r})"
    assert ([int(n) for n in x[1]], len(x), f"{x[0, 1]:.2f}", float(x.sum())) == ([3, 4], 2, "2.00", 10)
    model = ad.Sequential([ad.Input((2,)), ad.Rescaling(2)], device="cpu")
    assert model.predict(x).tolist() == [[2, 4], [6, 8]]


@pytest.mark.slow
def test_dlpack_shares_memory_with_numpy_and_pytorch(torch):
    x = ad.tensor(X)
    assert np.shares_memory(np.from_dlpack(x.T), x)
    theirs = torch.from_dlpack(x[1:, ::2])
    theirs += 1
    assert_same(x[1:, ::2], X[1:, ::2] + 1)

    class OnlyDlpack:
        __dlpack__, __dlpack_device__ = theirs.__dlpack__, theirs.__dlpack_device__

    for source in (theirs, OnlyDlpack()):
        assert np.shares_memory(ad.tensor(source, copy=False), x)


@pytest.mark.slow
def test_dlpack_shares_a_gpus_memory_with_pytorch(device, torch):
    if not device.startswith("cuda"):
        x = ad.tensor(X, device)
        assert_same(x, np.from_dlpack(x, device="cpu"))
        return
    x = ad.tensor(X, device)
    theirs = torch.from_dlpack(x[1:].T)
    x *= 2
    assert theirs.is_cuda
    np.testing.assert_array_equal(theirs.cpu(), 2 * X[1:].T)
    back = ad.tensor(theirs[1:], copy=False)
    del theirs
    back += x[:4, :36].T
    expected = 2 * X
    expected[1:, 1:] += expected[:4, :36].copy()
    assert_same(x, expected)
    assert_same(
        ad.jit(lambda a: a + 1)(ad.tensor(torch.arange(9.0, device=device)[1:], copy=False)),
        np.arange(2, 10, dtype="f"),
    )


def test_threads_get_the_serial_results(device):
    x = ad.tensor(np.resize(X, (600, 500)), device)

    def work(n):
        return ((x - n).sum(1) + (x[:20] @ x[n : n + 30].T).sum()).numpy()

    with ThreadPoolExecutor(6) as threads:
        np.testing.assert_array_equal(list(threads.map(work, range(30))), list(map(work, range(30))))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: x + x.T, r"\(5, 37\) and \(37, 5\) do not broadcast"),
        (lambda x: x[0].__iadd__(x), r"shape \(5, 37\) does not fit a float32 tensor of shape \(37,\)"),
        (lambda x: (x > 0).__iadd__(1), "does not fit a bool tensor"),
        (lambda x: x[5], "has no place 5"),
        (lambda x: x[0, 0, 0], "does not fit"),
        (lambda x: x[x[0] > 0, 0, 0], "too many indices"),
        (lambda x: x[::0], "a step that is not 0"),
        (lambda x: x.sum(2), "has no axis 2"),
        (lambda x: x.sum((0, -2)), "named twice"),
        (lambda x: x.sum(out=x), "does not support the argument out"),
        (lambda x: x.reshape(4, -1), "Cannot reshape"),
        (lambda x: x.transpose(0), "name each once"),
        (lambda x: bool(x > 0), "not one number"),
        (lambda x: ~x, "must be a comparison"),
        (lambda x: (x > 0) & x, "must be a comparison"),
        (lambda x: x << 2, "left_shift takes integers"),
        (lambda x: x ^ (x > 1), "take integers or conditions"),
        (lambda x: x.reshape(-1, order="F"), "does not support the argument order"),
        (lambda x: x.var(ddof="1"), "ddof must be a number"),
        (lambda x: np.exp(x, out=x), "cannot write to a tensor"),
        (lambda x: np.add.at(x, 0, 1), "cannot write to a tensor"),
        (lambda x: ad.ops.sum(ad.Input((3,)), dim=1), "It takes x, axis, keepdims"),
        (lambda x: ad.tensor(x, requires_grad=True), "does not support the argument requires_grad"),
        (lambda x: x / ad.ops.sqrt(2), "math.sqrt"),
        (lambda x: x + "1", "real numbers"),
        (lambda x: x[(None,) * 7], "past the limits of 8 axes"),
        (lambda x: x.reshape(-1, 1, 1, 1, 1) + np.broadcast_to(0.0, (200,) * 4), "past the limits"),
        (lambda x: ad.ops.concatenate([x, x.T]), "cannot be concatenated"),
        (lambda x: ad.ops.pad(x, [(1, -1), (0, 0)]), "a pair of whole numbers"),
        (lambda x: ad.ops.exp(x, 2), "too many"),
        (lambda x: ad.tensor([1j]), "real numbers"),
        (lambda x: ad.tensor(x, "tpu"), "no device 'tpu'"),
        (lambda x: ad.Tensor([1]), "adamas.tensor"),
    ],
)
def test_mistakes_are_explained_and_change_nothing(mistake, message):
    x = ad.tensor(X)
    with pytest.raises(ad.AdamasError, match=message):
        mistake(x)
    assert_same(x, X)


def test_tensors_on_two_devices_do_not_meet(opencl):
    with pytest.raises(ad.AdamasError, match="on cpu and another on opencl"):
        ad.tensor(X) + ad.tensor(X, opencl)
    with pytest.raises(BufferError, match="cannot be shared"):
        ad.tensor(X, opencl).__dlpack__()
