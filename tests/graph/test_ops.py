import numpy as np
import pytest

from adamas import AdamasError, ops
from adamas.graph import primitives
from adamas.graph.composites import FIRST_ROW, RANDOM_KEY, expand
from adamas.graph.interpreter import interpret
from adamas.graph.value import ROWS, parameter

X = parameter("x", (ROWS, 3, 4))


@pytest.mark.parametrize(
    ("ours", "numpys"),
    [
        (lambda x: ops.sum(x, -1), lambda x: x.sum(-1)),
        (lambda x: ops.mean(x, (1, 2), keepdims=True), lambda x: x.mean((1, 2), keepdims=True)),
        (lambda x: ops.min(x, 1), lambda x: x.min(1)),
        (lambda x: ops.reshape(x, (-1, 2, 6)), lambda x: x.reshape(-1, 2, 6)),
        (lambda x: x**3 + x**-2 + x**0 + abs(x) ** 0.3, lambda x: x**3 + x**-2 + 1 + abs(x) ** 0.3),
        (lambda x: np.float32(2) - 3 / x, lambda x: 2 - 3 / x),
        (lambda x: (x > 0) * 2 + (x <= 0.5), lambda x: (x > 0) * 2 + (x <= 0.5)),
        (lambda x: ops.clip(x, -0.2, 0.4), lambda x: x.clip(-0.2, 0.4)),
        (lambda x: x[:, -1, None, 3:0:-2], lambda x: x[:, -1, None, 3:0:-2]),
        (lambda x: x[..., 1:99], lambda x: x[..., 1:]),
        (lambda x: x[:, 1 :: 10**30, :: -(10**30)], lambda x: x[:, 1:2, 3:]),
        (lambda x: ops.softmax(x, axis=1), lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True)),
        (lambda x: ops.transpose(x), lambda x: x.swapaxes(1, 2)),
        (lambda x: ops.reshape(x, (-1, -1, 2)), lambda x: x.reshape(2, 6, 2)),
        (lambda x: ops.concatenate([x, -x], 1), lambda x: np.concatenate([x, -x], 1)),
        (lambda x: ops.pad(x, [(0, 0), (1, 0), (2, 3)]), lambda x: np.pad(x, [(0, 0), (1, 0), (2, 3)])),
        (
            lambda x: ops.gelu(x, True),
            lambda x: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))),
        ),
    ],
)
def test_ops_mean_what_numpys_do(ours, numpys):
    x = np.random.default_rng(0).standard_normal((2, 3, 4))
    (result,) = interpret(expand([ours(X)], training=False), {"x": x}, 2)
    np.testing.assert_allclose(result, numpys(x), strict=False, rtol=1e-12)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: X + ops.sum(X, -1), r"\(rows, 3, 4\) and \(rows, 3\) do not broadcast"),
        (lambda: ops.sum(X, (1, 2)) * ops.reshape(ops.sum(X, (1, 2)), (-1, 1)), "do not broadcast"),
        (lambda: ops.sum(X, 3), "no axis 3"),
        (lambda: ops.sum(X, -4), "no axis -4"),
        (lambda: ops.reshape(X, (-1, 5)), "keeps every element"),
        (lambda: ops.reshape(X, (12,)), "starts with -1"),
        (lambda: X @ parameter("w", (3, 2)), r"\(rows, 3, 4\) and \(3, 2\)"),
        (lambda: X[:, 3], "has no place 3"),
        (lambda: X[:, 2:1], "is empty"),
        (lambda: X[:, ::0], "not 0"),
        (lambda: X[:, 0, 0, 0], "does not fit"),
        (lambda: X[:, [0.5]], "not a whole number"),
        (lambda: X[np.ones(2) :], "takes whole numbers"),
        (lambda: X**np.nan, "must be finite"),
        (lambda: ops.concatenate([X, X]), "the rows of a batch"),
        (lambda: ops.concatenate([parameter("w", (2, 3, 4)), X]), "the rows of a batch"),
        (lambda: ops.softmax(X, 0), "the rows of a batch"),
        (lambda: list(X), "cannot be unpacked"),
        (lambda: ops.transpose(X, (1, 0, 2)), "the rows first"),
        (lambda: ops.pad(X, [(1, 0), (0, 0), (0, 0)]), "the rows of a batch"),
        (lambda: ops.where(X, 1, 0), "must be a comparison"),
        (lambda: X + np.array(["a"]), "arrays of them, but got ndarray of <U1"),
        (lambda: np.asarray(X), "Use adamas.ops"),
        (lambda: X if X > 0 else -X, "ops.where"),
        (lambda: parameter("w", (2**16, 2**16)), "17.2 GB"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(AdamasError, match=message):
        mistake()


def draws(key, stream, rows, first_row=0):
    value = primitives.random(RANDOM_KEY, FIRST_ROW, (ROWS, 500), stream)
    return interpret([value], {"random_key": key, "first_row": first_row}, rows)[0]


def test_a_rows_random_numbers_depend_only_on_its_place_in_the_global_batch():
    np.testing.assert_array_equal(draws(1, 0, 10)[6:], draws(1, 0, 4, first_row=6))


def test_random_numbers_are_uniform_and_unrelated_across_keys_streams_rows_and_elements():
    base = draws(1, 0, 400)
    assert np.histogram(base, 10, (0, 1))[0] == pytest.approx(20_000, abs=500)
    for other in (draws(2, 0, 400), draws(1, 1, 400), draws(1, 0, 400, first_row=1), np.roll(base, 1, 1)):
        assert abs(np.corrcoef(base.ravel(), other.ravel())[0, 1]) < 0.01
