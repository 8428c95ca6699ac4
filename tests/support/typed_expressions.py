"""Random expressions of integers and conditions, each written once in ops and once in NumPy."""

import math
import operator

import numpy as np

import adamas as ad
from adamas import ops

INTEGERS = ("uint8", "int32", "int64")
WIDTH = 11
_BINARY = [
    *((f, f) for f in (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)),
    *((f, f) for f in (operator.and_, operator.or_, operator.xor, operator.lshift, operator.rshift)),
    (ops.maximum, np.maximum),
    (ops.minimum, np.minimum),
]
_COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]
_LOGICAL = [(getattr(ops, name), getattr(np, name)) for name in ("logical_and", "logical_or", "logical_xor")]
_UNARY = [
    *((f, f) for f in (operator.neg, operator.abs, operator.invert)),
    (ops.sign, np.sign),
    (ops.square, np.square),
    (ops.relu, lambda x: np.maximum(x, 0)),
    (ops.ones_like, np.ones_like),
    (lambda x: x**3, lambda x: x**3),
    (lambda x: x[:, ::-1], lambda x: x[:, ::-1]),
    (lambda x: x.cumsum(1), lambda x: x.cumsum(1, np.int64)),
    (lambda x: x + x.sum(1, keepdims=True), lambda x: x + x.sum(1, np.int64, keepdims=True)),
    (lambda x: x ^ x.max(1, keepdims=True),) * 2,
    (lambda x: x - x[:, 3:].min(1, keepdims=True),) * 2,
    (lambda x: ops.pad(x[:, 2:], [(0, 0), (1, 1)]), lambda x: np.pad(x[:, 2:], [(0, 0), (1, 1)])),
]


def inputs(seed, rows=5):
    """Return an array of each integer type and one of floats, which are full of the hardest numbers."""
    random, arrays = np.random.default_rng(seed), []
    for dtype in INTEGERS:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        hard = [n for n in (low, low + 1, high, -1, -1, 0, 0, 1, 2, 7, 8, 31, 32, 63, 64, -3) if n >= low]
        anything = random.integers(low, high, 8, dtype)
        arrays.append(random.choice(np.append(np.array(hard, dtype), anything), (rows, WIDTH)))
    hard = [0, -0.9, 2.5, -7.5, 255.5, 256, 2**31, -(2**31), 2**31 - 128, 2**63, -(2**63), 1e12, -3e38]
    return [*arrays, random.choice(np.float32(hard), (rows, WIDTH))]


def saturated(floats, dtype):
    """Convert floats with Python's own integers, which have no limits."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    numbers = [0 if math.isnan(x) else int(min(max(x, low), high)) for x in floats.ravel().tolist()]
    return np.array(numbers, dtype).reshape(floats.shape)


def power(base, exponent):
    """NumPy refuses negative exponents. Adamas truncates their fractions."""
    is_unit = (base == 1) | (base == -1)
    return np.where(exponent < 0, base ** (exponent & 1) * is_unit, base ** np.maximum(exponent, 0))


def _expression(random, depth):
    """Return two functions of the inputs that give the same integers: one in ops, and one in NumPy."""

    def pick(choices):
        return choices[random.integers(len(choices))]

    def joined(pair, *parts):
        return tuple(lambda xs, n=n: pair[n](*(part[n](xs) for part in parts)) for n in range(2))

    def part():
        return _expression(random, depth - 1)

    def condition():
        compared = joined((pick(_COMPARISONS),) * 2, part(), part())
        return joined(pick(_LOGICAL), compared, part()) if random.random() < 0.4 else compared

    dtype, place, number = pick(INTEGERS), random.integers(3), pick([0, 1, 2, 3, 8, 33, 64, 255])
    if depth == 0 and random.random() < 0.2:
        return lambda xs: xs[3].astype(dtype), lambda xs: saturated(xs[3], dtype)
    if depth == 0:
        return (lambda xs: xs[place].astype(INTEGERS[place]),) * 2
    literal, array = (lambda _: number,) * 2, (lambda _: inputs(number)[place][0],) * 2
    concatenate = tuple(
        lambda a, b, module=module: module.concatenate([a[:, 4:], b[:, :4]], 1) for module in (ops, np)
    )
    return pick(
        [
            *[lambda: joined(pick(_BINARY), part(), part())] * 6,
            *[lambda: joined(pick(_UNARY), part())] * 4,
            lambda: joined(pick(_BINARY), part(), literal),
            lambda: joined(pick(_BINARY), literal, part()),
            lambda: joined(pick(_BINARY), part(), array),
            lambda: joined(pick(_BINARY), part(), condition()),
            lambda: joined((operator.pow, power), part(), part()),
            lambda: joined((ops.where, np.where), condition(), part(), part()),
            lambda: joined((lambda x: x.astype(dtype),) * 2, part()),
            lambda: joined((lambda x: x.astype("bool").astype(dtype),) * 2, part()),
            lambda: joined(concatenate, part(), part()),
        ]
    )()


class Expressions:
    """Several random expressions of the four `inputs`."""

    def __init__(self, seed, count, depth=3):
        random = np.random.default_rng(seed)
        self._pairs = [_expression(random, depth) for _ in range(count)]

    def __call__(self, *xs):
        return [in_ops(xs) for in_ops, _ in self._pairs]

    def model(self):
        xs = [ad.Input((WIDTH,)) for _ in range(4)]
        return ad.Model(xs, ad.Lambda(lambda xs: [*self(*xs), xs[3] > 0, *self._as_given(xs)])(xs))

    @staticmethod
    def _as_given(xs):
        return [x.astype(dtype) for x, dtype in zip(xs, INTEGERS, strict=False)]

    def check(self, results, xs):
        """Assert that the first results have NumPy's types and numbers."""
        with np.errstate(all="ignore"):
            expected = [in_numpy(xs) for _, in_numpy in self._pairs]
        for number, wanted in enumerate(expected):
            np.testing.assert_array_equal(
                np.asarray(results[number]), wanted, f"expression {number}", strict=True
            )
