"""The trigonometric, index, joining and running ops agree with NumPy and PyTorch wherever they can run."""

import itertools

import numpy as np
import pytest

import adamas as ad
from adamas import ops

X = np.random.default_rng(0).normal(size=(4, 3, 6)).astype(np.float32)
INDICES = np.random.default_rng(1).integers(-3, 3, (4, 3, 6))


def logsumexp(x, axis=None, keepdims=False):
    return np.log(np.exp(x).sum(axis, keepdims=keepdims))


class NumPy:
    """NumPy, with the ops that it lacks."""

    logsumexp = staticmethod(logsumexp)

    def __getattr__(self, name):
        return getattr(np, name)

    def log_softmax(self, x, axis=-1):
        return x - logsumexp(x, axis, keepdims=True)

    def one_hot(self, x, num_classes, axis=-1):
        return np.moveaxis(np.eye(num_classes)[x], -1, axis)


def along(xp, x, axis):
    """Return the result of each op that takes an axis."""
    best = xp.argmax(x, axis, keepdims=True)
    return [
        best,
        xp.argmin(x, axis),
        xp.cumsum(x, axis),
        xp.log_softmax(x, axis),
        xp.logsumexp(x, axis),
        xp.logsumexp(x, (axis,), keepdims=True),
        xp.take_along_axis(x, best, axis),
        xp.take_along_axis(x, (best > 0) * -2 + (x > 0), axis),
        xp.one_hot(xp.argmax(x, axis), 6, axis),
        xp.stack([x, xp.sin(x), xp.cos(x), xp.arctan2(x, x[..., :1]), xp.sign(x), xp.ones_like(x)], axis),
        *xp.split(x, [1, -1], axis),
        *xp.split(x, x.shape[axis], axis),
        xp.squeeze(xp.expand_dims(xp.std(x, axis, keepdims=True), axis), axis),
        xp.expand_dims(x, (axis or 2, -2)),
        xp.broadcast_to(xp.var(x, axis, keepdims=True), x.shape) + xp.zeros_like(x),
    ]


def flat(xp, x):
    """Return the results with no axis, which a network cannot have."""
    picked = xp.take_along_axis(x, np.array([5, -1, 0]), None)
    return [x.argmax(), x.argmin(keepdims=True), x.cumsum(), xp.logsumexp(x), picked]


def assert_agree(actual, expected):
    for number, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        ours = np.asarray(ours)
        dtype = np.float32 if np.asarray(theirs).dtype.kind == "f" else np.int32
        assert (ours.dtype, ours.shape) == (dtype, np.shape(theirs)), number
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=2e-6, err_msg=str(number))


def network(function, shape=X.shape[1:]):
    x = ad.Input(shape)
    return ad.Model(x, function(x), seed=0)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_on_arrays_they_give_arrays(axis):
    assert_agree(along(ops, X, axis), along(NumPy(), X, axis))


@pytest.mark.slow
def test_under_jit_and_on_tensors():
    def results(xp, x):
        return [*along(xp, x, 0), *flat(xp, x)]

    expected, x = results(NumPy(), X), ad.tensor(X)
    assert_agree(results(ops, x), expected)
    assert_agree(ad.jit(lambda x: results(ops, x))(x), expected)


@pytest.mark.slow
def test_tensors_on_every_device(device):
    def results(xp, x):
        return [xp.take_along_axis(x, INDICES[0, :1], -1), xp.cumsum(x[0, :3]), xp.broadcast_to(x[0], (2, 6))]

    found = results(ops, ad.tensor(X[0], device))
    assert {each.device for each in found} == {ad.tensor(0, device).device}
    assert_agree(found, results(np, X[0]))


@pytest.mark.slow
@pytest.mark.parametrize("axis", [1, -1])
def test_in_a_network_and_its_files(axis, tmp_path, monkeypatch):
    import onnxruntime

    from tests.support.c_programs import SANITIZED, Program, difference

    monkeypatch.chdir(tmp_path)
    network(lambda x: along(ops, x, axis)).save("model")
    model, expected = ad.load("model", device="cpu"), along(NumPy(), X, axis)
    assert_agree(model.predict(X), expected)
    model.export("m.onnx")
    assert_agree(onnxruntime.InferenceSession("m.onnx").run(None, {"input": X}), expected)
    if axis == 1:
        model.export("m.c")
        assert difference(Program(SANITIZED)(X), expected) < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("padding", [(0, 2), (3, 0)])
def test_along_a_masked_axis_of_any_length_only_real_steps_count(padding, tmp_path):
    import onnxruntime

    def results(xp, x):
        best = xp.argmax(x, 1, keepdims=True)
        summaries = [xp.cumsum(x, 1) ** 2, xp.log_softmax(x, 1), xp.one_hot(xp.argmax(x, 2), 6)]
        picked = [xp.take_along_axis(x, indices, 1) for indices in (best, best * 0 - 1)]
        return [best, xp.logsumexp(x, 1), *picked, *(each.sum(1) for each in summaries)]

    model = network(lambda x: results(ops, ad.Masking(9)(x)), (None, 6))
    padded = np.pad(X, [(0, 0), padding, (0, 0)], constant_values=9)
    assert_agree(model.predict(padded), results(NumPy(), X))
    model.export(tmp_path / "m.onnx")
    exported = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"input": padded})
    assert_agree(exported, results(NumPy(), X))


@pytest.mark.slow
def test_gradients_match_pytorchs_to_the_second_order(torch):
    def function(x, xp, take):
        y = xp.cumsum(xp.log_softmax(x, 1), 2) * xp.arctan2(xp.sin(x), xp.cos(2 * x) + 2)
        return (xp.logsumexp(xp.stack([take(y), y * x], 1), 0) ** 2).sum()

    first = ad.grad(lambda x: function(x, ops, lambda y: ops.take_along_axis(y, INDICES, 1)))
    second = ad.grad(lambda x: (first(x) ** 2).sum())
    x = torch.tensor(X.astype(float), requires_grad=True)
    value = function(x, torch, lambda y: y.gather(1, torch.tensor(INDICES % 3)))
    (expected,) = torch.autograd.grad(value, x, create_graph=True)
    for ours, theirs in ((first, expected), (second, torch.autograd.grad((expected**2).sum(), x)[0])):
        np.testing.assert_allclose(ours(X), theirs.detach(), atol=1e-5 * theirs.abs().max().item())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "index_shape", "axis"),
    [((3000, 5), (40, 1), 0), ((6, 50), (6, 50), 1), ((1, 40, 3), (2, 7, 3), 1), ((4, 40, 3), (1, 9, 1), 1)],
)
def test_many_indices_along_a_long_axis_with_their_gradient(device, shape, index_shape, axis):
    random = np.random.default_rng(0)
    x, indices = random.random(shape, np.float32), random.integers(-shape[axis], shape[axis], index_shape)
    taken, gradient = ad.jit(
        lambda x, i: (
            ops.take_along_axis(x, i, axis),
            ad.grad(lambda x: ops.take_along_axis(x, i, axis).sum())(x),
        )
    )(ad.tensor(x, device), indices)
    np.testing.assert_array_equal(taken, np.take_along_axis(x, indices, axis))
    places = np.take_along_axis(np.arange(x.size).reshape(shape), indices, axis)
    np.testing.assert_array_equal(gradient, np.bincount(places.ravel(), minlength=x.size).reshape(shape))


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "axis"), [((1_000_003,), 0), ((2, 1500, 3), 1)])
def test_long_running_sums_stay_accurate_and_nan_only_flows_forward(shape, axis):
    x = np.full(shape, 0.1, np.float32)
    np.moveaxis(x, axis, 0)[-700] = np.nan
    for function in (ops.cumsum, ad.jit(ops.cumsum)):
        np.testing.assert_allclose(function(ad.tensor(x), axis), x.cumsum(axis, float), rtol=2e-5)


@pytest.mark.slow
def test_arctan2_at_zeros_infinities_and_nan(device, tmp_path):
    import onnxruntime

    sizes = [0, 1e-30, 0.3, 1, 7, 3e38, np.inf]
    y, x = np.array(list(itertools.product([*sizes, *np.negative(sizes), np.nan], repeat=2)), np.float32).T
    expected, ours = np.arctan2(y, x), ops.arctan2(ad.tensor(y, device), x).numpy()
    np.testing.assert_allclose(ours, expected, rtol=5e-7, atol=2e-38)
    assert (np.signbit(ours) == np.signbit(expected))[~np.isnan(expected)].all()

    network(lambda x: ops.arctan2(x[:, 0], x[:, 1]), (2,)).export(tmp_path / "m.onnx")
    points = np.stack([y, x], 1)[np.isfinite(y) & np.isfinite(x)]
    (exported,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"input": points})
    np.testing.assert_allclose(exported, np.arctan2(*points.T), atol=1e-6)


@pytest.mark.slow
def test_losses_written_with_the_index_ops_equal_cross_entropy():
    def by_taking(labels, logits):
        return -ops.take_along_axis(ops.log_softmax(logits), labels.reshape(-1, 1))

    def by_encoding(labels, logits):
        return ops.logsumexp(logits, -1) - (ops.one_hot(labels.reshape(-1), 6) * logits).sum(-1)

    model, x, labels = network(lambda x: 100 * x, (6,)), X[:, 0], np.array([0, 5, 2, 2])
    losses = [
        model.evaluate(x, labels, loss=loss)["loss"] for loss in ("cross_entropy", by_taking, by_encoding)
    ]
    assert losses == pytest.approx([losses[0]] * 3, 1e-6)
    over_rows = model.evaluate(x, x, loss=lambda _, logits: ops.logsumexp(logits / 100, 0).sum())
    assert over_rows["loss"] == pytest.approx(logsumexp(x, 0).sum(), 1e-5)


def test_the_gradient_of_arctan2_is_finite_at_any_distance():
    x = np.array([0, 1e-25, 1e25, np.inf])
    by_y, by_x = ad.grad(lambda y, x: ops.arctan2(y, x).sum(), (0, 1))(x, x)
    np.testing.assert_allclose([by_y, -by_x], [[0, 5e24, 5e-26, 0]] * 2, rtol=1e-6)


def test_infinities_ties_and_nan():
    inf, nan = np.inf, np.nan
    x = np.array([[-inf, -inf, -inf], [1, inf, inf], [5, nan, nan], [1e4, -inf, 1e4]], np.float32)
    total, best, logs = ad.jit(lambda x: (ops.logsumexp(x, 1), ops.argmax(x, 1), ops.log_softmax(x)))(x)
    np.testing.assert_allclose(total, [-inf, inf, nan, 1e4 + np.log(2)])
    np.testing.assert_array_equal(best, x.argmax(1))
    np.testing.assert_allclose(logs[3], [-np.log(2), -inf, -np.log(2)], rtol=1e-6)


def test_numpy_still_gets_integers_from_a_tensor():
    assert "abc"[np.argmax(ad.tensor([1, 3, 2]))] == "b"


def test_ops_on_a_weight_give_arrays():
    weight = ad.Weight([[0.0, 1.0]])
    assert_agree([ops.exp(weight), ops.stack([weight, weight + 1])], [[[1, np.e]], [[[0.0, 1]], [[1, 2]]]])
    assert ops.argmax(weight) == ops.sum(weight) == ops.one_hot(2, 3)[2] == 1
    assert ops.log(weight.sum()) == 0
    assert network(lambda x: x * ops.exp(weight), (2,)).weights == [weight]


@pytest.mark.slow
@pytest.mark.parametrize("index", [3, -4, 0.5, np.nan, 1e30])
def test_a_bad_index_is_an_error_that_changes_nothing(index):
    weight, indices = ad.Weight([1.0, 2.0, 3.0]), np.array([0, index])
    for op in (lambda i: ops.take_along_axis(weight * 1, i), lambda i: ops.one_hot(i, 3)):
        step = ad.jit(lambda i, op=op: weight.assign(weight + op(i).sum()))
        for call in (step, op, lambda i, op=op: op(ad.tensor(i))):
            with pytest.raises(ad.AdamasError, match=r"not a whole number from (0|-3) to 2"):
                call(indices)
    assert weight.numpy().tolist() == [1, 2, 3]


def test_in_a_network_a_bad_index_gives_nan_and_nan_gives_a_bad_index():
    def results(x):
        return [ops.take_along_axis(x, x[:, :1]), ops.one_hot(x[:, 0], 2)]

    rows = [[-1, 7], [2, -7], [0.5, 0]]
    taken, encoded = network(results, (2,)).predict(rows)
    best = network(lambda x: ops.argmax(ops.log(x + 1), 1), (2,)).predict(rows)
    np.testing.assert_array_equal(taken[:, 0], [7, np.nan, np.nan])
    np.testing.assert_array_equal(encoded, [[0, 0], [np.nan] * 2, [np.nan] * 2])
    np.testing.assert_array_equal(best, [1, 2**31 - 1, 0])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: ops.argmax(x), "would mix the rows"),
        (lambda x: ops.cumsum(x), "would mix the rows"),
        (lambda x: ops.cumsum(x, 0), "it is the rows of a batch"),
        (lambda x: ops.log_softmax(x, 0), "it is the rows of a batch"),
        (lambda x: ops.split(x, 2), "it is the rows of a batch"),
        (lambda x: ops.stack([x, x]), "is the rows, so a new axis comes after it"),
        (lambda x: ops.one_hot(x, 3, axis=0), "is the rows, so a new axis comes after it"),
        (lambda x: ops.stack([x, x[:, 1:]], 1), r"equal shapes, but got \(rows, 4\) and \(rows, 3\)"),
        (lambda x: ops.split(x, 3, 1), "into 3 equal parts"),
        (lambda x: ops.one_hot(x, 0), "num_classes must be a whole number"),
        (lambda x: ops.take_along_axis(x, x[:, 0]), r"use indices\[:, None\]"),
        (lambda x: ops.squeeze(x, 1), "its length is not 1"),
        (lambda x: ops.broadcast_to(x, (x.shape[0], 1)), "Cannot broadcast"),
        (lambda x: ops.argmax(x, dim=1), "It takes x, axis, keepdims"),
        (lambda x: ops.one_hot(x, 2**24 + 1), "past the limit"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ad.AdamasError, match=message):
        mistake(ad.Input((4,)))
