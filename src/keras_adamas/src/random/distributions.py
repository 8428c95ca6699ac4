"""The gamma, beta and binomial distributions, each in a fixed number of ops."""

from typing import Any

from adamas.graph import ops, primitives
from adamas.graph.value import Shape, Value, as_float
from keras_adamas.src.dtypes import canonical
from keras_adamas.src.operands import value_of, wrap
from keras_adamas.src.random.streams import Streams, as_shape
from keras_adamas.src.tensor import Tensor

_PROPOSALS = 5
"""Each is accepted at least 95 times in 100. If none is, the result is a number near the mode."""
_WINDOW = 128
"""So many counts hold a binomial distribution of a variance up to `_MAX_VARIANCE`, to 1 part in 10 ** 7."""
_MAX_VARIANCE = 100


def _log_gamma_draw(streams: Streams, shape: Shape, concentration: Any) -> Value:
    """Return the logarithm of a draw, by the rejection method of Marsaglia and Tsang.

    That draws for `alpha + 1`, and a power of a uniform number then scales the result to `alpha`. The
    gradient by `alpha` is that of the accepted proposal.
    """
    alpha = value_of(concentration, "float32")
    d = (alpha + 2 / 3)[..., None]
    x = streams.normal((*shape, _PROPOSALS))
    root = 1 + x / ops.sqrt(9 * d)
    log_v = 3 * ops.log(ops.where(root > 0, root, 1))
    bound = 0.5 * x * x + d * (log_v - ops.expm1(log_v))
    is_accepted = (root > 0) & (ops.log(streams.positive(x.shape)) < bound)
    is_first = is_accepted & ops.equal(ops.cumsum(as_float(is_accepted), -1), 1)
    accepted = ops.sum(ops.where(is_first, log_v, 0), -1)
    return ops.log(d[..., 0]) + accepted + ops.log(streams.positive(shape)) / alpha


def gamma(shape: Any, alpha: Any, dtype: Any = None, seed: Any = None) -> Tensor:
    return wrap(ops.exp(_log_gamma_draw(Streams(seed), as_shape(shape), alpha)), canonical(dtype))


def beta(shape: Any, alpha: Any, beta: Any, dtype: Any = None, seed: Any = None) -> Tensor:
    streams = Streams(seed)
    first, second = (_log_gamma_draw(streams, as_shape(shape), each) for each in (alpha, beta))
    return wrap(ops.sigmoid(first - second), canonical(dtype))


def _narrow_binomial(fractions: Value, n: Value, p: Value) -> Value:
    """Invert the distribution, whose probabilities follow from the ratio of each to the one before it."""
    first = ops.maximum(ops.floor(n * p) - _WINDOW // 2, 0)
    k = first[..., None] + primitives.positions(_WINDOW)
    ratios = ops.where(k > first[..., None], ops.relu(n[..., None] - k + 1) / k * (p / (1 - p))[..., None], 1)
    logs = ops.cumsum(ops.log(ratios), -1)
    totals = ops.cumsum(ops.exp(logs - ops.max(logs, -1, keepdims=True)), -1)
    return first + ops.sum(totals < fractions[..., None] * totals[..., -1:], -1)


def _wide_binomial(w: Value, n: Value, p: Value) -> Value:
    """Turn normal numbers into counts, by the Cornish-Fisher expansion with a correction for continuity."""
    spread = p * (1 - p)
    deviation = ops.sqrt(n * spread)
    skew = (2 + 2 * p + (1 - 2 * p) * w * w) / 6
    kurtosis = (14 * spread - 2 - (1 + 2 * spread) * w * w) * w / (72 * deviation)
    return ops.floor(n * p + deviation * w + skew + kurtosis)


def binomial(shape: Any, counts: Any, probabilities: Any, dtype: Any = None, seed: Any = None) -> Tensor:
    streams, shape = Streams(seed), as_shape(shape)
    n, given = (ops.stop_gradient(value_of(each, "float32")) for each in (counts, probabilities))
    n, p = ops.floor(n), ops.minimum(given, 1 - given)  # The rarer outcome is counted.
    narrow = _narrow_binomial(streams.positive(shape), n, p)
    wide = _wide_binomial(streams.normal(shape), n, p)
    rarer = ops.clip(ops.where(n * p * (1 - p) <= _MAX_VARIANCE, narrow, wide), 0, n)
    successes = ops.where(given > 0.5, n - rarer, rarer)
    return wrap(ops.where((p >= 0) & (n >= 0), successes, float("nan")), canonical(dtype))
