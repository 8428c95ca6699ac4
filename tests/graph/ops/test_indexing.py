"""Indexing by arrays, scattering and sorting agree with NumPy, and no index makes them stray."""

import numpy as np
import pytest

import adamas as ad
from adamas import ops
from adamas.graph.gradients import gradients
from adamas.graph.interpreter import interpret
from adamas.graph.value import parameter
from tests.support.guarded import watched_device
from tests.support.internals import moved
from tests.support.like_numpy import (
    X,
    assert_same,
    check_all,
    check_derivatives,
    check_ragged,
    exported,
    from_c,
    interpreted,
    network,
)

UFUNCS = {"add": np.add, "max": np.maximum, "min": np.minimum}


class NumPy:
    """NumPy, with plain loops for the ops that it lacks."""

    def __getattr__(self, name):
        return getattr(np, name)

    def take(self, x, indices, axis, batch_dims=0):
        if not batch_dims:
            return np.take(x, indices, axis)
        return np.stack([self.take(a, b, axis - 1, batch_dims - 1) for a, b in zip(x, indices, strict=True)])

    def argsort(self, x, axis=-1):
        return np.argsort(x, axis, kind="stable")

    def top_k(self, x, k, axis=-1):
        order = np.lexsort([-np.nan_to_num(x.astype(float)), ~np.isnan(x)], axis).take(range(k), axis)
        return np.take_along_axis(x, order, axis), order

    def searchsorted(self, lines, values, side="left"):
        if np.ndim(lines) == 1:
            return np.searchsorted(lines, values, side)
        return np.stack([self.searchsorted(a, b, side) for a, b in zip(lines, values, strict=True)])

    def _updated(self, x, updates, reduction):
        y = x.copy()
        for place, value in updates:
            y[place] = UFUNCS[reduction](y[place], value) if reduction else value
        return y

    def put_along_axis(self, x, indices, values, axis, reduction=None):
        places = list(np.indices(x.shape, sparse=True))
        places[axis] = indices
        return self._updated(x, ((each[:-1], each[-1]) for each in np.broadcast(*places, values)), reduction)

    def scatter_update(self, x, indices, updates, reduction=None, batch_dims=0):
        places = np.ndindex(indices.shape[:-1])
        return self._updated(x, (((*p[:batch_dims], *indices[p]), updates[p]) for p in places), reduction)

    def scatter(self, indices, values, shape, batch_dims=0):
        return self.scatter_update(np.zeros(shape), indices, values, "add", batch_dims)

    def segment_sum(self, data, ids, count, reduction="add", start=0.0):
        zeros = np.full((*ids.shape[:-1], count + 1, *data.shape[ids.ndim :]), start)
        totals = self.scatter_update(zeros, ids[..., None], data, reduction, ids.ndim - 1)
        return totals.take(range(count), ids.ndim - 1)

    def segment_max(self, data, ids, count):
        return self.segment_sum(data, ids, count, "max", -np.inf)


def signs(x):
    """Return computed indices from -1 to 1, which repeat."""
    return (x > 0.4).astype("int32") - (x < -0.4).astype("int32")


ALONG_TIME = {
    "take": lambda xp, x: xp.take(x, [2, -1, 2], 1),
    "take one": lambda xp, x: xp.take(x, -2, 1),
    "take features": lambda xp, x: x[..., [3, 0]],
    "take by rows": lambda xp, x: xp.take(x, signs(x[..., 0]), 1, batch_dims=1),
    "take along": lambda xp, x: xp.take_along_axis(x, signs(x), 1),
    "take along features": lambda xp, x: xp.take_along_axis(x, signs(x[..., :2]), 2),
    "neighbours": lambda xp, x: xp.take(x, signs(x[..., :2]), 1, batch_dims=1).sum(2),
    "two arrays": lambda xp, x: x[:, [[0], [-1]], [1, 3, 1]],
    "put": lambda xp, x: xp.put_along_axis(x, signs(x), x * 2, 1),
    "put a number": lambda xp, x: xp.put_along_axis(x, np.array([[[1]]]), 7.0, 1),
    "put add": lambda xp, x: xp.put_along_axis(x, signs(x[..., :1]), x * x, 1, "add"),
    "put max": lambda xp, x: xp.put_along_axis(x, signs(x), x * 2, 1, "max"),
    "put min": lambda xp, x: xp.put_along_axis(x, signs(x), x * 2, 2, "min"),
    "scatter_update": lambda xp, x: xp.scatter_update(x, signs(x[..., :1]), x * 2, None, 1),
    "segment_sum": lambda xp, x: xp.segment_sum(x, signs(x[..., 0]), 3),
    "segment_max": lambda xp, x: xp.exp(xp.segment_max(x, signs(x[..., 1]), 3)),
    "sort": lambda xp, x: xp.sort(x, 1) + x,
    "sort features": lambda xp, x: xp.sort(x),
    "argsort with ties": lambda xp, x: xp.argsort(signs(x), 1),
    "top_k": lambda xp, x: xp.top_k(x, 2, 1)[0],
    "top_k with ties": lambda xp, x: xp.top_k(signs(x), 3, 1)[1],
    "bins": lambda xp, x: xp.searchsorted(np.linspace(-2, 2, 41), x),
    "search lines": lambda xp, x: xp.searchsorted(xp.sort(x[..., 0]), x[..., 0], "right")[..., None],
}
FIXED = {
    "mask": lambda xp, x: x[:, X[0] > 0],
    "mask and slice": lambda xp, x: x[:, ::-2, np.array([True, False, False, True])],
    "array and number": lambda xp, x: x[:, None, 2, [[0, 1]]],
    "table": lambda xp, x: xp.take(X[0], signs(x), 0),
    "table by two": lambda xp, x: x[:, :1, :1] * 0 + xp.take_along_axis(X[0], signs(x[:, 0]), 0)[:, None],
    "scatter": lambda xp, x: xp.scatter(signs(x[..., :2]), x[..., 2], (x.shape[0], 3, 2), 1),
}
ACROSS_ROWS = {
    "rows": lambda xp, x: x[[2, 0, 2]],
    "one a row": lambda xp, x: x[np.arange(3), signs(x[:, 0, 0])],
    "apart": lambda xp, x: x[signs(x[0, :2]), :, [0, 1, 2, 3]],
    "apart by a number": lambda xp, x: x[1, :, [0, 3]],
    "apart by nothing": lambda xp, x: x[:, [0, 1], ..., [1, 2]],
    "apart by None": lambda xp, x: x[:, [0, 1], None, [1, 2]],
    "flat": lambda xp, x: xp.take(x, [[59, -60]], None),
    "along rows": lambda xp, x: xp.take_along_axis(x, signs(x), 0) + xp.sort(x, 0),
    "put in rows": lambda xp, x: xp.put_along_axis(x, signs(x), x * 2, 0),
    "scatter places": lambda xp, x: xp.scatter_update(x, signs(x[..., :2]), x * 2, "add"),
    "segments of rows": lambda xp, x: xp.segment_sum(x[0], np.array([1, -1, 0, 1, 1]), 3),
    "sort all": lambda xp, x: xp.sort(x, None),
}
IN_NETWORKS = ALONG_TIME | FIXED
EVERY = IN_NETWORKS | ACROSS_ROWS


@pytest.mark.parametrize("name", EVERY)
def test_results_match_numpy_and_derivatives_match_finite_differences(name):
    check_derivatives(EVERY[name], NumPy())


@pytest.mark.slow
def test_on_tensors_and_under_jit():
    x = ad.tensor(X)
    check_all([function(ops, x) for function in EVERY.values()], EVERY, NumPy())
    check_all(ad.jit(lambda x: [f(ops, x) for f in ACROSS_ROWS.values()])(x), ACROSS_ROWS, NumPy())


@pytest.mark.slow
def test_in_a_model_file_and_exports(tmp_path):
    network(lambda x: [f(ops, x) for f in IN_NETWORKS.values()]).save(tmp_path / "model")
    model = ad.load(tmp_path / "model")
    check_all(exported(model, X, tmp_path), IN_NETWORKS, NumPy())
    check_all(from_c(model, X, tmp_path), IN_NETWORKS, NumPy(), flat=True)


@pytest.mark.slow
def test_at_any_length_and_with_masks(tmp_path):
    check_ragged(ALONG_TIME, NumPy(), tmp_path)


def test_gradients_at_ties_and_zeros_match_pytorchs(torch):
    x, at = np.array([[2.0, 0, 2, 5], [0, 0, 0, 0]]), np.array([[0, 0, 2, 0], [3, 1, 1, 3]])
    index, scales = torch.tensor(at), np.arange(1.0, 9).reshape(2, 4)
    for ours, theirs in [
        (lambda x: ops.take_along_axis(x, at), lambda x: x.gather(1, index)),
        (lambda x: ops.put_along_axis(x, at, x, 1, "add"), lambda x: x.scatter_add(1, index, x)),
        (lambda x: ops.put_along_axis(x, at, x, 1, "max"), lambda x: x.scatter_reduce(1, index, x, "amax")),
        (ops.sort, lambda x: x.sort(stable=True)[0]),
        (lambda x: ops.cumprod(x, 1) + ops.prod(x, 1, True), lambda x: x.cumprod(1) + x.prod(1, True)),
        (lambda x: ops.norm(x, 2, 1, True), lambda x: x.norm(2, 1, True)),
    ]:
        given, tensor = parameter("x", x.shape), torch.tensor(x, requires_grad=True)
        (theirs(tensor) * torch.tensor(scales)).sum().backward()
        assert_same(interpret(gradients(ours(given) * scales, [given]), {"x": x})[0], tensor.grad)


def awkward(*shape):
    numbers = [np.nan, np.inf, -np.inf, 0.0, -0.0, 3e38, *range(-20, 20)]
    return np.random.default_rng(0).choice(np.array(numbers, np.float32), shape)


@pytest.mark.slow
def test_sorting_is_stable_and_puts_nan_last(device):
    x = awkward(3, 150)
    order, (_, top), wide = ad.jit(
        lambda x: (ops.argsort(x), ops.top_k(x, 40), ops.argsort(x[:, :20].astype("int64")))
    )(ad.tensor(x, device))
    np.testing.assert_array_equal(order, NumPy().argsort(x))
    np.testing.assert_array_equal(top, NumPy().top_k(x, 40)[1])
    np.testing.assert_array_equal(wide, NumPy().argsort(ops.cast(x[:, :20], "int64")))


@pytest.mark.slow
def test_exports_and_searches_treat_nan_as_numpy_does(tmp_path):
    functions = {
        "order": lambda xp, x: xp.argsort(x),
        "top": lambda xp, x: xp.top_k(x, 20)[1],
        "left": lambda xp, x: xp.searchsorted(xp.sort(x), x),
        "right": lambda xp, x: xp.searchsorted(xp.sort(x), x, "right"),
        "largest": lambda xp, x: xp.segment_max(x, signs(x) + 1, 3),
    }
    # A NaN among a model's inputs spoils its whole row, so the network looks these numbers up.
    table, places = awkward(140), np.arange(140, dtype=np.float32).reshape(2, 70)
    model = network(lambda at: [f(ops, ops.take(table, at)) for f in functions.values()], (70,))
    with np.errstate(invalid="ignore"):
        for found in (interpreted(model, places), exported(model, places, tmp_path)):
            check_all(found, functions, NumPy(), table.reshape(2, 70))


BAD = [3, -4, 0.5, np.nan, np.inf, -1e30]
USES = [
    lambda x, i: ops.take(x, i, -1, batch_dims=x.ndim - 1),
    lambda x, i: ops.put_along_axis(x, i, 1.0),
    lambda x, i: ops.segment_sum(x[..., :2], i, 3),
]


@pytest.mark.slow
@pytest.mark.parametrize("use", [*USES, lambda x, i: x[i], lambda x, i: ops.scatter(i[:, None], x[:2], (3,))])
def test_a_bad_index_is_an_error_that_changes_nothing(use):
    weight = ad.Weight([1.0, 2.0, 3.0])
    step = ad.jit(lambda i: weight.assign(weight + use(weight * 1, i).sum()))
    for index in BAD:
        for call in (step, lambda i: use(ad.tensor([1, 2, 3]), i)):
            with pytest.raises(ad.AdamasError, match=r"not a whole number (from 0 to 2|from -3 to 2|within)"):
                call(np.array([0, index]))
    assert weight.numpy().tolist() == [1, 2, 3]


@pytest.mark.slow
def test_in_a_network_a_bad_index_gives_nan_and_touches_nothing_else(tmp_path):
    model = network(lambda x: ops.stack([use(x, x[:, :2]).sum(1) for use in USES], 1), (3,))
    x = np.array([[0, index, 5] for index in [1, *BAD]], np.float32)
    expected = np.where(np.arange(7)[:, None] == 0, [1, 7, 1], np.nan)
    np.testing.assert_array_equal(exported(model, x, tmp_path)[0], expected)
    np.testing.assert_array_equal(from_c(model, x, tmp_path)[0], expected)
    np.testing.assert_array_equal(moved(model, watched_device()).predict(x), expected)


@pytest.mark.slow
def test_an_index_in_the_padding_does_not_spoil_training():
    x = ad.Input((3, 2))
    steps = ad.Masking(9)(x)
    picked = ops.take(ad.Dense(2)(steps), steps[..., 0], 1, batch_dims=1)
    model = ad.Model(x, ad.Dense(1)(picked).sum(1), seed=0)
    rows = np.array([[[1, 2], [0, 3], [9, 9]]] * 2)
    model.fit(rows, np.zeros(2), loss="mse", verbose=False)
    assert all(np.isfinite(array).all() for array in model.get_weights())


@pytest.mark.slow
@pytest.mark.parametrize("masked", [False, True])
def test_ops_along_the_features_can_take_one_step_at_a_time(masked):
    def features(x):
        x = ops.put_along_axis(ops.sort(ad.Masking(9)(x) if masked else x)[..., [0, 2]], [[[0]]], 1.0)
        return ad.SimpleRNN(2)(ops.cumprod(x, -1))

    model = network(features, (None, 4))
    np.testing.assert_allclose(model.step(X[0, 0])[0], model.predict(X[0, :1]), rtol=1e-5)


@pytest.mark.parametrize("op", [lambda x: ops.sort(x, 1), lambda x: ops.take_along_axis(x, X[:1] > 0, 2)])
def test_ops_that_depend_on_the_time_cannot(op):
    with pytest.raises(ad.AdamasError, match="cannot take one step at a time"):
        network(lambda x: ad.SimpleRNN(2)(op(x))).step(X[0, 0])


def test_in_a_network_integers_keep_their_type_and_a_bad_index_gives_the_largest():
    model = network(lambda x: ops.take_along_axis(x.astype("int64") + 2**60, x), (2,))
    assert interpreted(model, np.array([[1, 2]]))[0].tolist() == [[2**60 + 2, 2**63 - 1]]


def test_integers_stay_exact():
    x = np.array([[2**60 + 1, 2**60, 5]])
    tensor = ad.tensor(x, dtype="int64")
    assert tensor[:, [1, 0]].numpy().tolist() == [[2**60, 2**60 + 1]]
    assert ops.sort(tensor).numpy().tolist() == [sorted(x[0])]
    assert ops.put_along_axis(tensor, [[0, 0]], 1, 1, "add").numpy().tolist() == [[2**60 + 3, 2**60, 5]]
    assert ops.argsort(x).dtype == ops.top_k(x, 1)[1].dtype == ops.searchsorted([1], 2).dtype == np.int32


@pytest.mark.slow
def test_a_tensor_takes_masks_and_assignment_at_arrays(device):
    x = ad.tensor([1, 2, 3, 4], device)
    x[[0, -1]] = [7, 8]
    x[x < 3] *= 10
    assert x.numpy().tolist() == [7, 20, 3, 8]
    assert x[x > 99].shape == (0,)
    with pytest.raises(IndexError, match="index 4 is out of bounds"):
        x[[4]] = 0


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: x[:, [4]], "from -4 to 3"),
        (lambda x: x[:, x[:, 0] > 0], "ops.where"),
        (lambda x: x[:, [True, False]], r"mask of shape \(2,\) does not fit"),
        (lambda x: x[[0]], "take_along_axis"),
        (lambda x: x[:, x], "batch_dims=1"),
        (lambda x: x[:, [0], [0]], "does not fit the shape"),
        (lambda x: x[:, ["a"]], "must be whole numbers"),
        (lambda x: ops.take(x, [0]), "would mix the rows"),
        (lambda x: ops.sort(x, 0), "it is the rows of a batch"),
        (lambda x: ops.top_k(x, 5), "k is 5, but"),
        (lambda x: ops.segment_sum(x, x), "needs a fixed num_segments"),
        (lambda x: ops.segment_sum(x, [0, 1], 2, axis=1), "must match the axes"),
        (lambda x: ops.scatter_update(x, [[0]], 1), "batch_dims=1"),
        (lambda x: ops.put_along_axis(x, x, 1, reduction="mean"), "reduction must be"),
        (lambda x: ops.put_along_axis(x, x, x[:, :3]), "do not broadcast"),
        (lambda x: ops.searchsorted([1], x, "middle"), "side must be"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ad.AdamasError, match=message):
        mistake(ad.Input((4,)))


def test_writing_at_no_indices_changes_nothing():
    nothing = np.zeros(0, int)
    assert ops.put_along_axis(ad.tensor([1, 2], dtype="int32"), nothing, nothing).numpy().tolist() == [1, 2]
