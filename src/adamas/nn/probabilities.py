"""Proving from a graph that an output holds probabilities, by interval arithmetic on its last ops.

Losses use this to tell probabilities from logits. Intervals alone cannot bound `g * p + (1 - g) * q` or `x /
sum(x)`, so weighted means are recognized by their form.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass, field, replace

from adamas.graph import views
from adamas.graph.value import UNKNOWN, Value, constant
from adamas.graph.walk import dependents, topological
from adamas.nn.node_cache import NodeCache
from adamas.nn.padding import is_last_step

_ROUNDING = 1e-6  # Three times the float32 nearest to a third is more than 1.
_MAX_TERMS = 64

_REARRANGING = frozenset({"reshape", "transpose", "slice", "take", "stop_gradient", "cast"})
_SELECTING = frozenset({"concatenate", "if_training", "max", "max_pool", "average_pool", "resize"})
_ARITHMETIC = _REARRANGING | _SELECTING | {
    *("add", "subtract", "multiply", "divide", "maximum", "minimum", "where"),
    *("negative", "abs", "relu", "sqrt", "sum", "pad", "dropout"),
}  # fmt: skip
_INCREASING: Mapping[str, Callable[[float], float]] = {
    "relu": lambda x: max(x, 0),
    "sqrt": lambda x: math.sqrt(max(x, 0)),
    "exp": lambda x: math.exp(x) if x < 700 else math.inf,
    "log": lambda x: math.log(x) if x > 0 else -math.inf,
    "softplus": lambda x: max(x, 0) + math.log1p(math.exp(-abs(x))),
    "tanh": math.tanh,
    "erf": math.erf,
}


@dataclass(frozen=True)
class Bounds:
    """What is known of every element of a value, whatever the inputs and the weights are."""

    low: float = -math.inf
    high: float = math.inf
    activations: frozenset[str] | None = None
    """Which of "sigmoid" and "softmax" it is computed from by plain arithmetic, or None if other data enters.
    """
    class_axes: Mapping[int, float] = field(default_factory=dict)
    """The axes that a softmax normalized, each with an upper bound on the sum along it."""

    @property
    def are_probabilities(self) -> bool:
        return self.low >= -_ROUNDING and self.high <= 1 + _ROUNDING


_known_bounds = NodeCache[Bounds]()


def bounds(value: Value) -> Bounds:
    """Return what can be proved about the range of a value's elements."""
    return _IntervalAnalysis().of(value)


def final_activation(value: Value) -> str | None:
    """Return "softmax" for probabilities of exclusive classes, "sigmoid" for independent ones, or else None.

    A mean of sigmoids counts as "sigmoid". A clip to the range 0 to 1 gives None, since a regression may end
    in one too.
    """
    known = bounds(value)
    if not known.are_probabilities:
        return None
    if value.ndim - 1 in known.class_axes:
        return "softmax"
    return "sigmoid" if known.activations else None


def repeated_activation(outputs: Value, losses: Value, trained: Set[Value]) -> str | None:
    """Return "softmax" or "sigmoid" if the gradient passes through one that is applied to probabilities."""
    analysis = _IntervalAnalysis()
    order = topological([outputs, losses])
    has_gradient = dependents(order, trained)
    # The tail is the arithmetic at the end of the network, and the body is all that comes before it.
    tail = topological([outputs], _is_opaque)
    body = set(topological(filter(_is_opaque, tail)))
    final_ops = set(tail) if analysis.of(outputs).activations else set()
    for value in order:
        if value.op not in ("softmax", "sigmoid") or value not in has_gradient:
            continue
        operand = analysis.of(value.inputs[0])
        if not operand.activations or operand.high == math.inf:
            continue
        is_final = value in final_ops or value not in body
        if value.op == "softmax":
            if "softmax" in operand.activations and (is_final or value.ndim - 1 in operand.class_axes):
                return value.op
        elif (is_final and operand.low >= 0) or _unwrap(value.inputs[0]).op == "sigmoid":
            return value.op
    return None


def _is_opaque(value: Value) -> bool:
    """Return whether a value is anything but plain arithmetic on its operands."""
    return (value.op not in _ARITHMETIC and not is_last_step(value)) or value.dtype == "bool"


def _operands(value: Value) -> tuple[Value, ...]:
    """Return the inputs whose elements the result is computed from, leaving out conditions and indices."""
    first = value.inputs[0]
    if value.op in ("max", "max_pool"):
        while first.op == "where" and first.inputs[2] == constant(-math.inf):  # Padding is never the maximum.
            first = first.inputs[1]
        return (first,)
    if value.op in ("take", "resize") or is_last_step(value):
        return (first,)
    return value.inputs[1:] if value.op == "where" else value.inputs


def _unwrap(value: Value) -> Value:
    """Return the value behind any reshapes and casts."""
    while value.op in ("reshape", "cast"):
        value = value.inputs[0]
    return value


def _flatten(value: Value, op: str) -> list[Value]:
    """Return the terms of a sum, if `op` is "add", or the factors of a product, if it is "multiply"."""
    parts: list[Value] = []
    pending = [value]
    while pending:
        part = _unwrap(pending.pop())
        if part.op == op and len(parts) + len(pending) < _MAX_TERMS:
            pending += part.inputs
        else:
            parts.append(part)
    return parts


def _is_complement(value: Value, other: Value) -> bool:
    """Return whether `value` is `1 - other`."""
    return value.op == "subtract" and value.inputs[0] == constant(1) and _unwrap(value.inputs[1]) == other


def _interval(numbers: Iterable[float]) -> tuple[float, float]:
    """Return the smallest interval that holds the numbers. A NaN stands for any number."""
    numbers = list(numbers)
    return (-math.inf, math.inf) if any(map(math.isnan, numbers)) else (min(numbers), max(numbers))


def _times(a: float, b: float) -> float:
    """Multiply two bounds, with zero times infinity giving zero."""
    return a * b if a and b else 0


class _IntervalAnalysis:
    """Computes the bounds of values, from the leaves up."""

    def __init__(self) -> None:
        self._known: dict[Value, Bounds] = {}

    def of(self, value: Value) -> Bounds:
        if self._is_known_or_leaf(value):
            return self._known[value]
        for node in topological([value], self._is_known_or_leaf):
            if node not in self._known:
                self._known[node] = self._computed(node)
                _known_bounds.put(node, self._known[node])
        return self._known[value]

    def _is_known_or_leaf(self, node: Value) -> bool:
        """Record the node's bounds if that needs no look at its inputs, and return whether it did."""
        if node not in self._known:
            is_leaf = _is_opaque(node) and node.op not in _INCREASING
            known = self._leaf(node) if is_leaf else _known_bounds.get(node)
            if known is not None:
                self._known[node] = known
        return node in self._known

    @staticmethod
    def _leaf(value: Value) -> Bounds:
        if value.op == "sigmoid":
            return Bounds(0, 1, frozenset({"sigmoid"}))
        if value.op in ("softmax", "attention_weights"):
            return Bounds(0, 1, frozenset({"softmax"}), {value.ndim - 1: 1})
        if value.op == "constant":
            return Bounds(*_interval([value.attrs["number"]]), frozenset())
        if value.dtype == "bool":
            return Bounds(0, 1, frozenset())
        if value.op == "array":
            array = value.attrs["elements"].array
            return Bounds(*_interval([float(array.min()), float(array.max())]), frozenset())
        return Bounds(activations=None if value.has_rows else frozenset())

    def _computed(self, value: Value) -> Bounds:
        operands = _operands(value)
        operand_bounds = [self.of(operand) for operand in operands]
        if _is_opaque(value):
            return Bounds(*_interval(self._extremes(value, operand_bounds)))
        sets = [known.activations for known in operand_bounds if known.activations is not None]
        activations = frozenset().union(*sets) if len(sets) == len(operands) else None
        low, high = _interval(self._extremes(value, operand_bounds))
        result = Bounds(low, high, activations, self._class_axes(value, operands))
        if value.op == "divide":
            return self._quotient(value, result)
        if value.op == "add" and result.low >= 0 and result.high > 1 and self._is_mixture(value):
            return replace(result, high=1)
        return result

    def _extremes(self, value: Value, operand_bounds: list[Bounds]) -> list[float]:
        """Return numbers whose least and greatest bound the result of the op."""
        a, b = operand_bounds[0], operand_bounds[-1]
        ends, other_ends = (a.low, a.high), (b.low, b.high)
        match value.op:
            case op if op in _INCREASING:
                return [_INCREASING[op](end) for end in ends]
            case "add":
                return [a.low + b.low, a.high + b.high]
            case "subtract":
                return [-math.inf, 0] if self._is_log_softmax(value) else [a.low - b.high, a.high - b.low]
            case "negative":
                return [-a.low, -a.high]
            case "abs":
                return [0, max(-a.low, a.high)]
            case "multiply" if value.inputs[0] == value.inputs[1]:
                return [0, *(end * end for end in ends)]
            case "multiply":
                return [_times(x, y) for x in ends for y in other_ends]
            case "divide":
                return [_times(x, 1 / y) for x in ends for y in other_ends] if b.low > 0 else [math.nan]
            case "maximum" | "minimum":
                return list(map(max if value.op == "maximum" else min, ends, other_ends))
            case "dropout":
                return [0, *(end / (1 - value.attrs["rate"]) for end in ends)]
            case "pad":
                return [0, *ends]
            case "resize" if value.attrs["sampling"].method not in ("nearest", "linear"):
                return [math.nan]  # The other filters overshoot.
            case "resize" if value.attrs["fit"] == "pad":
                return [value.attrs["fill"], *ends]
            case "sum":
                axes = range(value.attrs["start"], value.attrs["stop"])
                count = math.prod(value.inputs[0].shape[axis] for axis in axes)
                low, high = (_times(end, math.inf if count is UNKNOWN else count) for end in ends)
                total = a.class_axes.get(axes[0], math.inf) if len(axes) == 1 else math.inf
                return [min(low, a.low), min(high, total)]
        return [end for known in operand_bounds for end in (known.low, known.high)]

    def _class_axes(self, value: Value, operands: tuple[Value, ...]) -> dict[int, float]:
        """Follow the operands' class axes through the op, with a bound on the sum along each."""
        if value.op in ("subtract", "negative"):
            return {}
        if value.op == "concatenate" and len(operands) == 2 and operands[0].shape[-1] == 1:
            a, b = map(_unwrap, operands)
            if value.shape[-1] == 2 and (_is_complement(a, b) or _is_complement(b, a)):
                return {value.ndim - 1: 1}
        totals: dict[int, float] = {}
        for operand, other in zip(operands, reversed(operands), strict=True):
            for axis, total in self.of(operand).class_axes.items():
                new_axis: int | None = axis + value.ndim - operand.ndim
                if value.op == "reshape":
                    new_axis = views.axis_after_reshape(operand.shape, value.shape, axis)
                elif value.op == "transpose":
                    new_axis = value.attrs["axes"].index(axis)
                if new_axis is None or value.shape[new_axis] != operand.shape[axis]:
                    continue
                factor = math.inf
                if value.op in _REARRANGING or (value.op == "where" and other == constant(0)):
                    factor = 1
                elif value.op == "multiply" and self.of(other).low >= 0:
                    factor = self.of(other).high
                totals[new_axis] = min(totals.get(new_axis, math.inf), _times(total, factor))
        return totals

    @staticmethod
    def _is_log_softmax(value: Value) -> bool:
        logits, normalizer = value.inputs
        for op in ("log", "sum", "exp"):
            if normalizer.op != op:
                return False
            normalizer = normalizer.inputs[0]
        return bool(normalizer == logits)

    def _is_mixture(self, value: Value) -> bool:
        """Return whether a sum weighs probabilities by `g` and `1 - g`, or by one softmax's columns."""
        terms = [_flatten(term, "multiply") for term in _flatten(value, "add")]
        if not all(self.of(factor).are_probabilities for term in terms for factor in term):
            return False
        if len(terms) == 2 and any(
            _is_complement(a, b) or _is_complement(b, a) for a in terms[0] for b in terms[1]
        ):
            return True
        columns = [{(f.inputs[0], f.attrs["axis"]): f for f in term if f.op == "slice"} for term in terms]
        return any(
            self.of(source).class_axes.get(axis, math.inf) <= 1
            and all((source, axis) in slices and slices[source, axis].shape[axis] == 1 for slices in columns)
            and len({slices[source, axis] for slices in columns}) == len(terms)
            for source, axis in columns[0]
        )

    def _quotient(self, value: Value, loose: Bounds) -> Bounds:
        """Tighten the bounds of a division that is a mean, or a fraction of a total."""
        numerator, total = map(_unwrap, value.inputs)
        if total.op == "length" and numerator.op == "sum":
            term_bounds = self.of(numerator.inputs[0])
            lengths = numerator.inputs[0].shape[numerator.attrs["start"] : numerator.attrs["stop"]]
            count = math.prod(length for length in lengths if length is not UNKNOWN)
            return replace(loose, low=_times(term_bounds.low, count), high=_times(term_bounds.high, count))
        # A floor or an epsilon only makes the total larger, and a `where` fills a mask's padding.
        while total.op in ("maximum", "add", "where") and total.inputs[-1].op == "constant":
            if self.of(total.inputs[-1]).low < 0:
                return loose
            total = _unwrap(total.inputs[-2])
        fraction = replace(loose, low=0, high=min(loose.high, 1))
        if total.op == "sum" and self._is_fraction_of(numerator, total.inputs[0]):
            return replace(fraction, class_axes={**loose.class_axes, total.attrs["start"]: 1})
        if (
            total.op == numerator.op
            and total.op in ("sum", "average_pool")
            and total.attrs == numerator.attrs
        ):
            return fraction if self._is_fraction_of(numerator.inputs[0], total.inputs[0]) else loose
        weights = _flatten(total, "add")
        for term in _flatten(numerator, "add"):
            if (weight := next((w for w in weights if self._is_fraction_of(term, w)), None)) is None:
                return loose
            weights.remove(weight)
        return fraction if all(self.of(weight).low >= 0 for weight in weights) else loose

    def _is_fraction_of(self, value: Value, weight: Value) -> bool:
        """Return whether `value` is `weight`, which is not negative, times probabilities."""
        value, weight = _unwrap(value), _unwrap(weight)
        if value.op == "where" and _unwrap(value.inputs[0]) == weight:
            return self.of(value.inputs[1]).are_probabilities and value.inputs[2] == constant(0)
        factors = _flatten(value, "multiply")
        for weight_factor in _flatten(weight, "multiply"):
            if weight_factor not in factors:
                return False
            factors.remove(weight_factor)
        return self.of(weight).low >= 0 and all(self.of(factor).are_probabilities for factor in factors)
