"""Calls of the ops in `keras.ops.numpy`, `math` and `linalg`, each with a reference in NumPy or SciPy."""

from functools import partial

import numpy as np
from scipy import linalg, signal, special

inf, nan = np.inf, np.nan
_rng = np.random.default_rng(0)


def floats(*shape, low=-2, high=2):
    return _rng.uniform(low, high, shape).astype(np.float32)


def array(numbers, dtype="float32"):
    return np.array(numbers, dtype)


class Case:
    """A call of an op. By default its reference is NumPy's function of that name, narrowed to 32 bits.

    Args:
        to: The type of the result, where Keras's rules differ from NumPy's.
        smooth: Whether the gradients by its arrays of floats are checked too.
        traces: Whether it works when those arrays are not known.
    """

    def __init__(self, name, *args, like=None, to=None, smooth=True, traces=True, **kwargs):
        self.name, self.args, self.kwargs, self.to, self.traces = name, args, kwargs, to, traces
        self.like = like or getattr(np, name, None) or getattr(np.linalg, name)
        self.smooth = smooth and traces


kinked = partial(Case, smooth=False)
on_host = partial(Case, traces=False)

X, Y, ROW, CUBE = floats(3, 4), floats(3, 4), floats(4), floats(2, 3, 4)
POSITIVE, SMALL = floats(3, 4, low=1.1, high=4), floats(3, 4, low=-0.9, high=0.9)
SPECIAL = array([-inf, -2.5, -1, -0.0, 0, 0.5, 1, 1.5, inf, nan])
INTS, DIVISORS = array([[7, -7, 0, 12], [-3, 5, 18, 1]], "int32"), array([2, -3, 5, 8], "int32")
BYTES, TINY = array([0, 3, 200, 255], "uint8"), array([-128, -3, 100, 127], "int8")
FLAGS, EMPTY = array([[1, 0, 1, 1], [0, 0, 1, 0]], "bool"), floats(0, 4)
PLACES, SEGMENTS = array([[2, 0], [-1, 1], [0, 0]], "int32"), array([2, 0, 2], "int32")
SQUARES, TALL = floats(2, 4, 4), floats(5, 3)
DEFINITE = SQUARES @ SQUARES.mT + np.eye(4, dtype=np.float32)


def _in_pairs(function):
    """Return a reference that takes and gives a complex array as a pair."""

    def reference(x, *args):
        result = function(x[0] + 1j * x[1] if isinstance(x, tuple) else x, *args)
        return (result.real, result.imag) if np.iscomplexobj(result) else result

    return reference


def _segments(ufunc, start):
    def reference(data, ids, count=3):
        result = np.full((count, *data.shape[1:]), start, data.dtype)
        ufunc.at(result, ids[ids >= 0], data[ids >= 0])
        return result

    return reference


def _stft(x, size, stride, length):
    window = np.pad(signal.get_window("hann", size), (length - size) // 2)
    padded = np.pad(x, [(0, 0), (length // 2, length // 2)], "reflect")
    return np.fft.rfft(np.lib.stride_tricks.sliding_window_view(padded, length, -1)[:, ::stride] * window)


def _istft(x, size, stride, length):
    options = {"nperseg": size, "noverlap": size - stride, "time_axis": -2, "freq_axis": -1}
    return signal.istft(x, **options)[1] / signal.get_window("hann", size).sum()


def _at(key, x=CUBE, **options):
    return Case("get_item", x, like=lambda x, key: x[key], key=key, **options)


def _each(names, *args, make=Case, **kwargs):
    return [make(name, *args, **kwargs) for name in names.split()]


ELEMENTWISE = [
    *_each("add subtract multiply divide maximum minimum arctan2 logaddexp logaddexp2", X, ROW),
    *_each("add multiply maximum minimum floor_divide mod", INTS, DIVISORS),
    *_each("gcd lcm bitwise_and bitwise_or bitwise_xor less equal", INTS, DIVISORS),
    *_each("add subtract multiply", BYTES, BYTES[::-1]),
    *_each("add multiply", TINY, 100),
    *_each("add multiply maximum bitwise_xor", FLAGS, FLAGS[0]),
    *_each("left_shift right_shift", TINY, 2),
    *_each("negative absolute square sign bitwise_invert trunc", TINY),
    *_each("negative absolute square sin cos tanh sinh cosh exp exp2 expm1 arctan arcsinh sinc", X),
    *_each("sqrt log log1p log2 log10 reciprocal arccosh cbrt", POSITIVE),
    *_each("tan arcsin arccos arctanh", SMALL),
    *_each("absolute sign floor ceil trunc round sqrt log exp tanh nan_to_num", SPECIAL, make=kinked),
    *_each("isnan isinf isfinite isposinf isneginf isreal logical_not real imag", SPECIAL, make=kinked),
    *_each("equal not_equal less less_equal greater greater_equal isclose", SPECIAL, SPECIAL[:, None]),
    *_each("maximum minimum heaviside fmax logical_and logical_or logical_xor", SPECIAL, 1.0, make=kinked),
    *_each("floor_divide mod fmod", X, 0.75),
    *[Case("power", POSITIVE, exponent) for exponent in (2, -1.0, 0.5, 0.3, 2.5, 0, ROW)],
    *[Case("power", base, X) for base in (2, 0.999, 1.0, 10, 0.1)],
    kinked("power", SPECIAL[:, None], array([-2, 0, 0.5, 1, 3, inf])),
    *[kinked("power", base, SPECIAL) for base in (10.0, 0.25, 0.9)],
    Case("power", INTS, 3),
    Case("divide", INTS, 2),
    Case("add", INTS, 0.5),
    Case("add", TINY, BYTES),
    Case("add", EMPTY, ROW),
    Case("multiply", 2, 3.5),
    Case("multiply", X.astype("float16"), 2.0),
    Case("square", FLAGS, to="int32"),
    Case("floor", INTS, to="float32"),
    Case("equal", array([0.1, 0.2]), 0.1),
    kinked("divide_no_nan", ROW, array([0, 2, 0, 4]), like=lambda a, b: np.where(b == 0, 0, a / b)),
    Case("signbit", SPECIAL),
    Case("clip", X, -1, ROW + 3),
    Case("clip", INTS, None, 5),
    kinked("round", X, 1),
    Case("round", INTS, -1),
    Case("ldexp", array([0.5, 3, -1e-3]), array([3, -20, 130], "int32")),
    Case("i0", array([0.3, -4, 9.9, 10.1, -30])),
    Case("sinc", array([0, 0.01, -0.049, 0.051])),
    Case("where", FLAGS[0], X, 0),
    Case("where", INTS, FLAGS, False),
    Case("select", [X > 1, X > 0], [X, ROW], -1),
    Case("erf", X, like=special.erf),
    Case("erfc", array([-3, 0.1, 1.49, 1.51, 4, 8]), like=special.erfc),
    Case("erfinv", array([-0.99, -0.3, 0, 1e-4, 0.7]), like=special.erfinv),
    kinked("erfinv", array([-1, 0.9999999, 1, 2, nan]), like=special.erfinv),
    Case("rsqrt", POSITIVE, like=lambda x: x**-0.5),
    on_host("gammainc", array([[0.5], [3], [200]]), array([0, 0.1, 4, 190, 5000]), like=special.gammainc),
    on_host("nextafter", X, ROW),
    on_host("view", X, "int16", like=np.ndarray.view),
    Case("view", TINY, "uint8", like=np.ndarray.view),
]

REDUCTIONS = [
    *_each("sum prod mean var std max min ptp median argmax argmin cumsum cumprod", X),
    *_each("sum prod mean var max median", CUBE, (0, -1), keepdims=True),
    *_each("sum prod mean max min any all argmax count_nonzero cumsum", FLAGS, 1),
    *_each("sum prod max min argmin", BYTES),
    *_each(
        "max min argmax argmin median sum nanmax nansum nanmedian",
        array([[1, nan, 3], [2, 2, 0]]),
        1,
        make=kinked,
    ),
    *_each("sum prod any all cumsum", EMPTY, 0),
    Case("cumsum", TINY, to="int8", like=partial(np.cumsum, dtype="int8")),
    Case("max", EMPTY, 0, initial=1),
    Case("min", X, 1, initial=-1.5),
    Case("sum", X, ()),
    Case("average", CUBE, 1, POSITIVE[:, 0]),
    Case("average", X, None, POSITIVE),
    Case("trace", CUBE, 1, 1, 2),
    Case("diff", CUBE, 2, 1),
    Case("diff", FLAGS),
    Case("diff", X, 5),
    Case("trapezoid", CUBE, ROW[:3], axis=1),
    Case("logsumexp", CUBE, (0, 2), like=special.logsumexp),
    kinked("logsumexp", array([[-inf, -inf], [900, 900]]), 1, like=special.logsumexp),
    Case("cdist", CUBE, Y, like=lambda x, y: np.linalg.norm(x[:, :, None] - y, axis=-1)),
    *[
        Case(f"segment_{name}", X, ids, 3, like=_segments(ufunc, start), smooth=np.isfinite(start))
        for name, ufunc, start in [
            ("sum", np.add, 0),
            ("prod", np.multiply, 1),
            ("max", np.maximum, -inf),
            ("min", np.minimum, inf),
        ]
        for ids in (SEGMENTS, array([1, -1, 1], "int32"))
    ],
    Case("segment_max", TINY[:3], SEGMENTS, 3, like=_segments(np.maximum, -128)),
    on_host("segment_sum", X, SEGMENTS, like=_segments(np.add, 0)),
]

SHAPES = [
    *_each("ravel transpose flip tril triu rot90 diagonal zeros_like ones_like copy", CUBE),
    *_each("ravel transpose flip tril sort argsort", EMPTY),
    *_each("tile roll expand_dims flip tril diag", FLAGS, 1),
    *_each("swapaxes moveaxis", CUBE, 0, -1),
    *_each("concatenate stack hstack vstack column_stack dstack", [X, Y]),
    *_each("concatenate stack hstack vstack column_stack", [DIVISORS, TINY]),
    *[Case("rot90", CUBE, turns, (2, 0)) for turns in (0, 2, -1)],
    *[
        Case("pad", X, [(1, 2), (5, 0)], mode)
        for mode in ("constant", "edge", "reflect", "symmetric", "wrap")
    ],
    Case("pad", INTS, 1, constant_values=7),
    Case("pad", X, 1, constant_values=((1, 2), (3, 4))),
    Case("pad", EMPTY, [(1, 0), (0, 1)]),
    Case("pad", FLAGS, 1, constant_values=True),
    Case("reshape", CUBE, (4, -1)),
    Case("reshape", EMPTY, (2, 0, 7)),
    Case("squeeze", CUBE[:1, :, :1], -1),
    Case("expand_dims", X, (0, -1)),
    Case("broadcast_to", ROW, (2, 3, 4)),
    Case("tile", X, (2, 1, 2)),
    Case("tile", X, (0, 1)),
    Case("repeat", X, 2, 1),
    Case("repeat", X, [0, 2, 1], 0),
    Case("roll", CUBE, (1, -2), (0, 2)),
    Case("roll", X, array(5, "int32")),
    Case("diag", ROW, -1),
    Case("diagonal", X, 9),
    Case("concatenate", [X, EMPTY, Y]),
    Case("append", X, ROW),
    Case("split", CUBE, 2, -1),
    Case("split", X, [1, 1, 9], 1),
    Case("extract_sequences", X, 2, 2, like=lambda x, *_: x.reshape(3, 2, 2)),
    Case("meshgrid", ROW, X[:, 0], ROW[:2]),
    Case("meshgrid", ROW, DIVISORS[:3], indexing="ij"),
]

CREATION = [
    *_each("zeros ones", (2, 0, 3)),
    *_each("eye tri", 3, 4, -1),
    *_each("identity arange bartlett hamming", 5),
    *_each("linspace logspace", -1, 2, 4),
    Case("ones", 2, "bool"),
    Case("full", (2, 4), ROW),
    Case("full_like", INTS, 2.5),
    Case("arange", 7, -2, -3),
    Case("arange", 0.5, 2, 0.25),
    Case("arange", 3, 3),
    Case("linspace", ROW, X, 3, False, True, axis=-1),
    Case("linspace", -3, 2, 4, dtype="int32"),
    Case("kaiser", 6, 8.0),
]

INDICES = [
    *[Case("take", CUBE, PLACES, axis) for axis in (None, 1, -1)],
    *[Case("take", X, indices, 0) for indices in (PLACES, 1, array(-2, "int32"), PLACES[:0])],
    Case("take", FLAGS, BYTES[:2], 1),
    Case("take_along_axis", X, PLACES, 1),
    Case("take_along_axis", X[:, :2], PLACES, 0),
    Case("unravel_index", array([0, 7, 23], "int32"), (2, 3, 4)),
    *map(_at, [-1, (..., None, slice(None, None, -2)), (1, slice(5, 9)), [1, 0, 1], True, (0, False)]),
    *map(_at, [(slice(None), PLACES, 1), (0, slice(None), PLACES), (slice(1), PLACES, PLACES[0])]),
    *map(_at, [(..., [0], None, [1, 2]), (None, [1], ..., np.int64(2)), (slice(None), X > 0), CUBE > 9]),
    *_each("sort argsort", CUBE, 1),
    *_each("sort argsort", array([2, nan, -1, 2, inf]), make=kinked),
    Case("sort", FLAGS, None),
    Case("top_k", X, 2, like=lambda x, k: (-np.sort(-x)[:, :k], np.argsort(-x)[:, :k])),
    Case("in_top_k", SEGMENTS, X, 2, like=lambda t, x, k: (np.argsort(-x)[:, :k] == t[:, None]).any(1)),
    Case("searchsorted", np.sort(floats(50)), X, "right"),
    *[Case("digitize", INTS, array(bins)) for bins in ([0, 5, 7], [7, 5, 0], [1])],
    Case("isin", INTS, array([18, 0, -7], "int32"), invert=True),
    *[
        Case("quantile", CUBE, array([0.1, 0.62]), (0, 2), method=method)
        for method in ("linear", "lower", "higher", "midpoint", "nearest")
    ],
    Case("percentile", INTS, 30, 1, keepdims=True),
    kinked("quantile", array([[1, nan], [1, 2]]), 0.0, 1),
    *_each("nonzero where unique", INTS, make=on_host),
    on_host("unique", PLACES[[0, 1, 0]], return_index=True, return_inverse=True, return_counts=True, axis=0),
    on_host("unique", SEGMENTS, size=4, fill_value=9, like=lambda *_, **__: np.array([0, 2, 9, 9])),
    on_host("bincount", SEGMENTS),
    Case("bincount", SEGMENTS, ROW[:3], minlength=5),
    kinked("histogram", floats(30), 4, to="float32"),
]

PRODUCTS = [
    *[
        Case("matmul", a, b)
        for a, b in [(CUBE, X.T), (X, ROW), (ROW, SQUARES), (INTS, INTS.T), (EMPTY.T, EMPTY)]
    ],
    *_each("dot inner outer kron", X, ROW),
    Case("matmul", TINY, TINY, like=partial(np.matmul, dtype="int32")),
    Case("matmul", TINY, FLAGS[0]),
    Case("dot", CUBE, SQUARES),
    Case("vdot", X, Y),
    Case("tensordot", CUBE, X, 2),
    Case("einsum", "bij,bkj->bik", CUBE, SQUARES),
    Case("einsum", "...ii,j", SQUARES, ROW),
    Case("cross", X, Y, axis=0),
    Case("cross", X[:, :2], Y[:, :2], like=lambda a, b: a[:, 0] * b[:, 1] - a[:, 1] * b[:, 0]),
    Case("vander", ROW, 3),
]

# The lengths take one product, Cooley and Tukey's method, and Bluestein's.
FOURIER = [
    *[Case("fft", (floats(2, n), floats(2, n)), like=_in_pairs(np.fft.fft)) for n in (6, 300, 263)],
    *[
        Case("rfft", floats(n), m, like=_in_pairs(np.fft.rfft))
        for n, m in [(7, None), (7, 4), (500, 512), (257, 257)]
    ],
    *[Case("irfft", (X, Y), n, like=_in_pairs(np.fft.irfft)) for n in (None, 3, 9)],
    Case("fft2", (CUBE, -CUBE), like=_in_pairs(np.fft.fft2)),
    Case("ifft2", (X, Y), like=_in_pairs(np.fft.ifft2)),
    Case("stft", floats(2, 30), 6, 3, 8, like=_in_pairs(_stft)),
    Case("istft", (floats(2, 6, 5), floats(2, 6, 5)), 8, 2, 8, like=_in_pairs(_istft)),
]

LINEAR_ALGEBRA = [
    *_each("det slogdet inv qr", SQUARES),
    *[Case("det", SQUARES[:, :n, :n]) for n in (1, 2, 3)],
    kinked("det", np.zeros((4, 4), np.float32)),
    Case("logdet", DEFINITE, like=lambda x: np.linalg.slogdet(x)[1]),
    *[Case("qr", x, mode) for x in (TALL, TALL.T) for mode in ("reduced", "complete")],
    kinked("qr", array([[2, 0, 1], [0, 0, 3], [0, 0, 4]])),
    *[Case("lu_factor", x, like=linalg.lu_factor) for x in (SQUARES[0], TALL, TALL.T)],
    Case("cholesky", DEFINITE, upper=True, like=lambda x, upper: np.linalg.cholesky((x + x.mT) / 2).mT),
    Case("cholesky_inverse", DEFINITE, like=lambda x: np.linalg.inv(np.tril(x) @ np.tril(x).mT)),
    Case("solve", SQUARES, CUBE.mT),
    Case("solve", SQUARES[0], ROW),
    *[
        Case("solve_triangular", DEFINITE[0], X.T, lower=lower, like=linalg.solve_triangular)
        for lower in (True, False)
    ],
    *[Case("matrix_power", SQUARES, n) for n in (0, 5, -2)],
    *[Case("norm", X, order, 1) for order in (None, 0, 1, 3, -1, inf, -inf)],
    *[Case("norm", CUBE, order, (2, 0), True) for order in ("fro", 1, -1, inf)],
    *[on_host("norm", X, order) for order in ("nuc", 2, -2)],
    *_each("svd pinv matrix_rank", TALL, make=on_host),
    *_each("eig eigh", DEFINITE, make=on_host),
    on_host("lstsq", TALL, TALL[:, 0] + 1, like=lambda a, b: np.linalg.lstsq(a, b)[0]),
]

CASES = ELEMENTWISE + REDUCTIONS + SHAPES + CREATION + INDICES + PRODUCTS + FOURIER + LINEAR_ALGEBRA
