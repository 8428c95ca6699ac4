"""The ops that are written in other ops agree with NumPy, at its edge cases too."""

import numpy as np
import pytest

import adamas as ad
from adamas import ops
from tests.support.like_numpy import (
    X,
    check_all,
    check_derivatives,
    check_ragged,
    exported,
    from_c,
    interpreted,
    network,
)


class NumPy:
    """NumPy, with the ops that it lacks or keeps elsewhere."""

    norm = staticmethod(np.linalg.norm)

    def __getattr__(self, name):
        return getattr(np, name)

    def rsqrt(self, x):
        return 1 / np.sqrt(x)

    def arange_like(self, x, axis):
        return np.arange(x.shape[axis])


def padded(mode, **options):
    return lambda xp, x: xp.pad(x, [(0, 0), (1, 11), (2, 0)], mode, **options)


def pairs(x):
    return x[:, :, None, 0] * (x[:, None, :, 1] + 1)


ALONG_TIME = {
    "roll": lambda xp, x: xp.roll(x, (7, -1), (1, 2)),
    "flip": lambda xp, x: xp.flip(x, (1, -1)),
    "tile": lambda xp, x: xp.tile(x, (2, 3)),
    "repeat": lambda xp, x: xp.repeat(xp.repeat(x, 2, 1), [1, 0, 3, 1], -1),
    "diff": lambda xp, x: xp.diff(x, 2, 1),
    "swapaxes": lambda xp, x: xp.moveaxis(xp.swapaxes(x, 1, 2) * 2, -1, 1),
    **{mode: padded(mode) for mode in ("edge", "reflect", "symmetric", "wrap")},
    "constant": padded("constant", constant_values=3),
    "tril": lambda xp, x: (xp.tril(pairs(x), 1) + 2 * xp.triu(pairs(x), 1)).sum(2)[..., None],
    "diagonal": lambda xp, x: xp.diagonal(pairs(x), 0, 1, 2)[..., None],
    "trace": lambda xp, x: xp.trace(pairs(x), 0, 1, 2),
    "cross": lambda xp, x: xp.cross(x[..., 1:], x[..., :3] ** 2),
    "prod": lambda xp, x: xp.prod(x, 1),
    "prod of two axes": lambda xp, x: xp.prod(x + 1, (1, 2), keepdims=True),
    "cumprod": lambda xp, x: xp.cumprod(x, 1),
    "median": lambda xp, x: xp.median(x, 1) + xp.median(x, 2).sum(1, keepdims=True),
    "counts": lambda xp, x: xp.count_nonzero(x > 0, 1) + xp.any(x > 1, 1) * 8 + xp.all(x > -1, 1) * 16,
    "average": lambda xp, x: xp.average(x, 1, x * x) + xp.average(x, 2, [1, 2, 3, 4]).sum(1, keepdims=True),
    "norms": lambda xp, x: xp.stack([xp.norm(x, p, 1) for p in (None, 0, 1, 3, np.inf, -np.inf)], 1),
    "positions": lambda xp, x: x * xp.arange_like(x, 1)[..., None],
    "full_like": lambda xp, x: xp.full_like(x, 2) + xp.stack(xp.unstack(x, axis=2)[::-1], 2),
}
FIXED = {
    "offset diagonals": lambda xp, x: xp.concatenate([xp.diagonal(x, k, 2, 1) for k in (-3, 1, 4)], 1),
    "matrix norms": lambda xp, x: xp.stack([xp.norm(x, p, (2, 1)) for p in ("fro", 1, -1, np.inf)], 1),
    "median of two axes": lambda xp, x: xp.median(x, (1, 2), keepdims=True),
    "made": lambda xp, x: x * xp.eye(5, 4, -1) + xp.tri(5, 4, 1) * xp.arange(7, 0, -2) + xp.ones(x.shape),
    "spaced": lambda xp, x: x * xp.linspace(0, 1, 4, False) + xp.arange(0, 1, 0.2)[:, None] + xp.zeros(4),
}
ACROSS_ROWS = {
    "flat": lambda xp, x: xp.roll(x, 7) + xp.flip(x) + xp.cumprod(xp.ravel(x)).reshape(x.shape),
    "whole": lambda xp, x: xp.prod(x + 1) + xp.median(x) + xp.norm(x) + xp.average(x) + xp.trace(x),
    "tile more axes": lambda xp, x: xp.tile(x, (2, 1, 1, 2)),
    "repeat all": lambda xp, x: xp.repeat(x, 2),
    "pad all": lambda xp, x: xp.pad(xp.pad(x[:1], 2, "reflect"), (1, 0)),
    "diag": lambda xp, x: xp.diag(xp.diag(x[0], -2), 1),
    "meshgrid": lambda xp, x: xp.stack([*xp.meshgrid(x[0, 0], x[1, :, 1], x[:, 0, 0])]),
    "matrix grid": lambda xp, x: xp.stack([*xp.meshgrid(x[0, 0], x[1, :, 1], indexing="ij")]),
    "between": lambda xp, x: xp.linspace(x[0, 0], x[1, 1], 6) + xp.full((6, 4), x[2, 2]),
}
IN_NETWORKS = ALONG_TIME | FIXED
EVERY = IN_NETWORKS | ACROSS_ROWS

SMOOTH = ["tan", "arcsin", "arccos", "arctan", "sinh", "cosh", "arcsinh", "arccosh", "arctanh", "exp2"]
SMOOTH += ["log2", "log10", "rsqrt", "reciprocal"]
EXACT = ["ceil", "trunc", "round", "negative", "isnan", "isinf", "isfinite", "nan_to_num"]
BINARY = ["hypot", "logaddexp", "add", "subtract", "multiply", "divide", "not_equal", "less", "less_equal"]
BINARY += ["greater", "greater_equal"]


@pytest.mark.parametrize("name", EVERY)
def test_results_match_numpy_and_derivatives_match_finite_differences(name):
    check_derivatives(EVERY[name], NumPy())


@pytest.mark.slow
def test_on_tensors():
    check_all([function(ops, ad.tensor(X)) for function in EVERY.values()], EVERY, NumPy())


@pytest.mark.slow
def test_in_a_model_file_and_exports(tmp_path):
    functions = IN_NETWORKS | {name: lambda xp, x, name=name: getattr(xp, name)(x * x / 9) for name in SMOOTH}
    del functions["arccosh"]
    network(lambda x: [f(ops, x) for f in functions.values()]).save(tmp_path / "model")
    model = ad.load(tmp_path / "model")
    check_all(exported(model, X, tmp_path), functions, NumPy())
    check_all(from_c(model, X, tmp_path), functions, NumPy(), flat=True)


@pytest.mark.slow
def test_at_any_length_and_with_masks(tmp_path):
    check_ragged(ALONG_TIME, NumPy(), tmp_path)


def test_with_two_open_lengths():
    functions = {name: ALONG_TIME[name] for name in ("roll", "tile", "reflect", "prod of two axes")}
    functions["repeat"] = lambda xp, x: xp.repeat(x, 2, 1) + xp.ones(x.shape[:1] + (1, 1))  # noqa: RUF005
    functions["ones"] = lambda xp, x: xp.ones(x.shape)
    model = network(lambda x: [f(ops, x) for f in functions.values()], (None, None))
    check_all(interpreted(model, X), functions, NumPy())


@pytest.mark.slow
def test_elementwise_functions_are_accurate_from_zero_to_infinity():
    near_one = 1 + np.outer([1, -1], np.geomspace(1e-7, 1, 200)).ravel()
    sizes = [np.geomspace(1e-30, 3e37, 3000), np.linspace(0, 130, 1041), near_one, [np.inf, np.nan]]
    x = np.concatenate([*sizes, *map(np.negative, sizes)]).astype(np.float32)
    y = np.concatenate([x[::2], np.random.default_rng(0).permutation(x)])[: len(x)]
    for name in SMOOTH + EXACT + BINARY:
        operands = [x, y] if name in BINARY else [x]
        with np.errstate(all="ignore"):
            wide = operands if name in EXACT else [each.astype(float) for each in operands]
            expected = getattr(NumPy(), name)(*wide).astype(np.float32)
        found = getattr(ops, name)(*map(ad.tensor, operands))
        least = 3e-7 if name == "logaddexp" else 2e-38  # Its terms cancel where it crosses 0.
        np.testing.assert_allclose(found, expected, 0 if name in EXACT else 1e-6, least, err_msg=name)


@pytest.mark.slow
def test_whole_powers_and_their_logarithms_are_exact():
    n = np.arange(-126, 128)
    np.testing.assert_array_equal(ops.exp2(ad.tensor(n)), 2.0**n)
    np.testing.assert_array_equal(ops.log2(ad.tensor(2.0**n)), n)
    np.testing.assert_array_equal(ops.log10(ad.tensor(10.0 ** n[89:165])), n[89:165])
    assert ops.round([1.26, 1250], 1).tolist() == pytest.approx([1.3, 1250])
    assert ops.round([1250, 1350], -2).tolist() == [1200, 1400]
    assert ops.power(2, ad.tensor([3])).item() == pytest.approx(8)


@pytest.mark.parametrize("name", [*SMOOTH, "hypot", "logaddexp"])
def test_three_orders_of_derivatives_hold_at_zero_and_at_ties(name):
    x = np.array([0, 0.3, -0.6], np.float32)
    x += 2 * (name in ("arccosh", "log2", "log10", "rsqrt", "reciprocal"))
    others = [np.float32(0.3)] * (name in BINARY)
    check_derivatives(lambda xp, x: getattr(xp, name)(x, *others), NumPy(), x, orders=3)


def test_products_have_the_right_derivatives_at_zeros():
    x = np.array([[2, 0, 3, 5, 1], [0, 2, 0, 3, 1]], np.float32)
    check_derivatives(lambda xp, x: xp.prod(x, 1, keepdims=True) + xp.cumprod(x, 1), np, x, orders=3)


@pytest.mark.slow
def test_sizes_have_no_gradient_at_the_origin_and_medians_keep_nan():
    gradient = ad.grad(lambda x: ops.norm(x) + ops.norm(x, 3) + ops.hypot(x[0], x[1]))(np.zeros(2))
    assert gradient.tolist() == [0, 0]
    np.testing.assert_array_equal(ops.median([[1, np.nan, 2], [np.inf, np.inf, 0]], 1), [np.nan, np.inf])


def test_empty_tensors_and_huge_counts():
    empty = ad.tensor(np.zeros((0, 2)))
    assert ops.prod(empty, 0).numpy().tolist() == [1, 1]
    assert ops.roll(empty, 1, 0).shape == ops.sort(empty, 0).shape == (0, 2)
    assert ops.tile(ad.Input((None, 2)), (10**9, 1)).shape[2] == 2
    model = network(lambda x: ops.roll(x, 10**12 + 1, 1), (None, 4))
    np.testing.assert_array_equal(interpreted(model, X)[0], np.roll(X, 1, 1))
    assert round(ad.tensor(2.5)).item() == 2


def test_types_are_numpys_in_their_narrow_forms():
    whole = ad.tensor([[3, 1], [2**40, 5]], dtype="int64")
    assert ops.prod(whole).item() == 15 * 2**40
    for x in (whole, whole > 2):
        moved = [
            ops.tile(x, 2),
            ops.roll(x, 1),
            ops.tril(x),
            ops.diag(x[0]),
            ops.pad(x, 1, "edge"),
            ops.diff(x),
        ]
        assert {each.dtype for each in moved} == {x.dtype}
    assert (ops.arange(3).dtype, ops.arange(3.0).dtype, ops.zeros(1).dtype) == ("int32", "float32", "float32")
    assert ops.full(1, 2**60 + 1, "int64").tolist() == [2**60 + 1]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: ops.roll(x, 1), "would mix the rows"),
        (lambda x: ops.roll(x, 0.5, 1), "takes a whole number"),
        (lambda x: ops.tile(x, (2, 1, 1)), "it is the rows of a batch"),
        (lambda x: ops.pad(x, 1, "edge"), "it is the rows of a batch"),
        (lambda x: ops.pad(x, 0, "mean"), "mode must be one of"),
        (lambda x: ops.prod(x), "it is the rows of a batch"),
        (lambda x: ops.repeat(x, x, 1), "cannot be computed"),
        (lambda x: ops.repeat(x, [1, 2], 2), "for each of 4 entries"),
        (lambda x: ops.arange(x.shape[1]), "arange_like"),
        (lambda x: ops.arange(x.shape[0]), "take_along_axis"),
        (lambda x: ops.arange(10**12), "must have from 1 to"),
        (lambda x: ops.eye(x.shape[1]), "arange_like"),
        (lambda x: ops.unstack(x, 1), "length is not known"),
        (lambda x: ops.diag(x[:, 0]), "use ops.diagonal"),
        (lambda x: ops.norm(x, 2, (1, 2)), "no norm of order 2 over 2 axes"),
        (lambda x: ops.cross(x, x), "needs a length of 3"),
        (lambda x: ops.moveaxis(x, (1, 2), 1), "as many of both"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ad.AdamasError, match=message):
        mistake(ad.Input((None, 4)))


def test_settings_may_be_numpys_numbers_and_arrays():
    assert ops.tile([1, 2], np.array([2, 1])).tolist() == [[1, 2], [1, 2]]
    assert ops.roll([[1, 2, 3]], np.array([0, 1]), np.array([0, 1])).tolist() == [[3, 1, 2]]
    assert ops.norm([3, -4], np.int64(1)) == 7
    with pytest.raises(ad.AdamasError, match="repeats must be"):
        ops.repeat([1, 2], [[1], [1, 2]])
