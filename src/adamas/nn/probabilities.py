"""Proving from a graph that an output holds probabilities, by interval arithmetic on its last ops.

Intervals alone cannot bound `g * p + (1 - g) * q` or `x / sum(x)`, so weighted means are matched by form.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass, field, replace

from adamas.graph import views
from adamas.graph.value import UNKNOWN, Value, constant
from adamas.graph.walk import dependents, topological
from adamas.nn.padding import is_last_step

_ROUNDING = 1e-6  # Three times the float32 nearest to a third is more than 1.
_MOST_PARTS = 64

_MOVES = frozenset({"reshape", "transpose", "slice", "take", "stop_gradient", "cast"})
_CHOICES = frozenset({"concatenate", "if_training", "max", "max_pool", "average_pool"})
_ARITHMETIC = _MOVES | _CHOICES | {
    *("add", "subtract", "multiply", "divide", "maximum", "minimum", "where"),
    *("negative", "abs", "relu", "sqrt", "sum", "pad", "dropout"),
}  # fmt: skip
_RISING: Mapping[str, Callable[[float], float]] = {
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
    """What is known of every element of a value, whatever the inputs and the weights."""

    low: float = -math.inf
    high: float = math.inf
    sources: frozenset[str] | None = None
    """Which of "sigmoid" and "softmax" it is computed from by plain arithmetic. None if other data enters."""
    class_axes: Mapping[int, float] = field(default_factory=dict)
    """The axes that a softmax normalized, each with an upper bound on the sum along it."""

    @property
    def are_probabilities(self) -> bool:
        return self.low >= -_ROUNDING and self.high <= 1 + _ROUNDING


def bounds(value: Value) -> Bounds:
    return _Analysis().of(value)


def final_activation(value: Value) -> str | None:
    """Gives "softmax" for probabilities of rival classes, "sigmoid" for independent ones, or else None.

    A mean of sigmoids is a "sigmoid". A clip to 0..1 is None, since a regression may end so too.
    """
    found = bounds(value)
    if not found.are_probabilities:
        return None
    return "softmax" if value.ndim - 1 in found.class_axes else "sigmoid" if found.sources else None


def repeated_activation(outputs: Value, losses: Value, trained: Set[Value]) -> str | None:
    """The op of a softmax or a sigmoid that is applied to probabilities, if gradients go through one."""
    analysis, order = _Analysis(), topological([outputs, losses])
    learning = dependents(order, trained)
    hidden = set(topological(v for v in topological([outputs], _is_opaque) if _is_opaque(v)))
    last = set(topological([outputs], _is_opaque)) if analysis.of(outputs).sources else set()
    for value in (v for v in order if v.op in ("softmax", "sigmoid") and v in learning):
        given, is_last = analysis.of(value.inputs[0]), value in last or value not in hidden
        if not given.sources or given.high == math.inf:
            continue
        if value.op == "softmax":
            if "softmax" in given.sources and (is_last or value.ndim - 1 in given.class_axes):
                return value.op
        elif (is_last and given.low >= 0) or _core(value.inputs[0]).op == "sigmoid":
            return value.op
    return None


def _is_opaque(value: Value) -> bool:
    return (value.op not in _ARITHMETIC and not is_last_step(value)) or value.dtype == "bool"


def _operands(value: Value) -> tuple[Value, ...]:
    """The inputs whose elements the result is computed from, as opposed to conditions and indices."""
    first = value.inputs[0]
    if value.op in ("max", "max_pool"):
        while first.op == "where" and first.inputs[2] == constant(-math.inf):  # Padding is never the maximum.
            first = first.inputs[1]
        return (first,)
    return (first,) if value.op == "take" or is_last_step(value) else value.inputs[value.op == "where" :]


def _core(value: Value) -> Value:
    while value.op in ("reshape", "cast"):
        value = value.inputs[0]
    return value


def _parts(value: Value, op: str) -> list[Value]:
    """The terms of a sum, or the factors of a product."""
    parts: list[Value] = []
    pending = [value]
    while pending:
        part = _core(pending.pop())
        if part.op == op and len(parts) + len(pending) < _MOST_PARTS:
            pending += part.inputs
        else:
            parts.append(part)
    return parts


def _is_complement(value: Value, other: Value) -> bool:
    """Whether `value` is `1 - other`."""
    return value.op == "subtract" and value.inputs[0] == constant(1) and _core(value.inputs[1]) == other


def _hull(numbers: Iterable[float]) -> tuple[float, float]:
    numbers = list(numbers)
    return (-math.inf, math.inf) if any(map(math.isnan, numbers)) else (min(numbers), max(numbers))


def _times(a: float, b: float) -> float:
    return a * b if a and b else 0


class _Analysis:
    def __init__(self) -> None:
        self._known: dict[Value, Bounds] = {}

    def of(self, value: Value) -> Bounds:
        def is_leaf(each: Value) -> bool:
            return each in self._known or (_is_opaque(each) and each.op not in _RISING)

        for each in topological([value], is_leaf):
            if each not in self._known:
                self._known[each] = self._leaf(each) if is_leaf(each) else self._computed(each)
        return self._known[value]

    @staticmethod
    def _leaf(value: Value) -> Bounds:
        if value.op in ("sigmoid", "softmax"):
            return Bounds(0, 1, frozenset({value.op}), {value.ndim - 1: 1} if value.op == "softmax" else {})
        if value.op == "constant":
            return Bounds(*_hull([value.attrs["number"]]), frozenset())
        if value.dtype == "bool":
            return Bounds(0, 1, frozenset())
        return Bounds(sources=None if value.has_rows else frozenset())

    def _computed(self, value: Value) -> Bounds:
        operands = _operands(value)
        given = [self._known[operand] for operand in operands]
        if _is_opaque(value):
            return Bounds(*_hull(self._extremes(value, given)))
        each = [own.sources for own in given if own.sources is not None]
        sources = frozenset().union(*each) if len(each) == len(given) else None
        found = Bounds(*_hull(self._extremes(value, given)), sources, self._class_axes(value, operands))
        if value.op == "divide":
            return self._quotient(value, found)
        if value.op == "add" and found.low >= 0 and found.high > 1 and self._is_mixture(value):
            return replace(found, high=1)
        return found

    def _extremes(self, value: Value, given: list[Bounds]) -> list[float]:
        """Numbers between which the result lies."""
        a, b = given[0], given[-1]
        ends, other_ends = (a.low, a.high), (b.low, b.high)
        match value.op:
            case op if op in _RISING:
                return [_RISING[op](end) for end in ends]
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
            case "sum":
                axes = range(value.attrs["start"], value.attrs["stop"])
                count = math.prod(value.inputs[0].shape[axis] for axis in axes)
                low, high = (_times(end, math.inf if count is UNKNOWN else count) for end in ends)
                total = a.class_axes.get(axes[0], math.inf) if len(axes) == 1 else math.inf
                return [min(low, a.low), min(high, total)]
        return [end for own in given for end in (own.low, own.high)]

    def _class_axes(self, value: Value, operands: tuple[Value, ...]) -> dict[int, float]:
        if value.op in ("subtract", "negative"):
            return {}
        if value.op == "concatenate" and len(operands) == 2 and operands[0].shape[-1] == 1:
            a, b = map(_core, operands)
            if value.shape[-1] == 2 and (_is_complement(a, b) or _is_complement(b, a)):
                return {value.ndim - 1: 1}
        found: dict[int, float] = {}
        for operand, other in zip(operands, reversed(operands), strict=True):
            for axis, total in self._known[operand].class_axes.items():
                new: int | None = axis + value.ndim - operand.ndim
                if value.op == "reshape":
                    new = views.axis_after_reshape(operand.shape, value.shape, axis)
                elif value.op == "transpose":
                    new = value.attrs["axes"].index(axis)
                if new is None or value.shape[new] != operand.shape[axis]:
                    continue
                factor = math.inf
                if value.op in _MOVES or (value.op == "where" and other == constant(0)):
                    factor = 1
                elif value.op == "multiply" and self._known[other].low >= 0:
                    factor = self._known[other].high
                found[new] = min(found.get(new, math.inf), _times(total, factor))
        return found

    @staticmethod
    def _is_log_softmax(value: Value) -> bool:
        logits, normalizer = value.inputs
        for op in ("log", "sum", "exp"):
            if normalizer.op != op:
                return False
            normalizer = normalizer.inputs[0]
        return bool(normalizer == logits)

    def _is_mixture(self, value: Value) -> bool:
        """Whether it sums probabilities times weights: `g` and `1 - g`, or the columns of one softmax."""
        terms = [_parts(term, "multiply") for term in _parts(value, "add")]
        if not all(self.of(factor).are_probabilities for term in terms for factor in term):
            return False
        if len(terms) == 2 and any(
            _is_complement(a, b) or _is_complement(b, a) for a in terms[0] for b in terms[1]
        ):
            return True
        columns = [{(f.inputs[0], f.attrs["axis"]): f for f in term if f.op == "slice"} for term in terms]
        return any(
            self.of(whole).class_axes.get(axis, math.inf) <= 1
            and all((whole, axis) in own and own[whole, axis].shape[axis] == 1 for own in columns)
            and len({own[whole, axis] for own in columns}) == len(terms)
            for whole, axis in columns[0]
        )

    def _quotient(self, value: Value, found: Bounds) -> Bounds:
        """Tighter bounds for a mean, or for a share of a total."""
        part, total = map(_core, value.inputs)
        if total.op == "length" and part.op == "sum":
            each = self.of(part.inputs[0])
            lengths = part.inputs[0].shape[part.attrs["start"] : part.attrs["stop"]]
            count = math.prod(length for length in lengths if length is not UNKNOWN)
            return replace(found, low=_times(each.low, count), high=_times(each.high, count))
        # A floor or an epsilon only makes the total larger, and a `where` fills a mask's padding.
        while total.op in ("maximum", "add", "where") and total.inputs[-1].op == "constant":
            if self.of(total.inputs[-1]).low < 0:
                return found
            total = _core(total.inputs[-2])
        share = replace(found, low=0, high=min(found.high, 1))
        if total.op == "sum" and self._is_within(part, total.inputs[0]):
            return replace(share, class_axes={**found.class_axes, total.attrs["start"]: 1})
        if total.op == part.op and total.op in ("sum", "average_pool") and total.attrs == part.attrs:
            return share if self._is_within(part.inputs[0], total.inputs[0]) else found
        weights = _parts(total, "add")
        for term in _parts(part, "add"):
            if (weight := next((w for w in weights if self._is_within(term, w)), None)) is None:
                return found
            weights.remove(weight)
        return share if all(self.of(weight).low >= 0 for weight in weights) else found

    def _is_within(self, value: Value, weight: Value) -> bool:
        """Whether `value` is `weight`, which is not negative, times probabilities."""
        value, weight = _core(value), _core(weight)
        if value.op == "where" and _core(value.inputs[0]) == weight:
            return self.of(value.inputs[1]).are_probabilities and value.inputs[2] == constant(0)
        factors = _parts(value, "multiply")
        for own in _parts(weight, "multiply"):
            if own not in factors:
                return False
            factors.remove(own)
        return self.of(weight).low >= 0 and all(self.of(factor).are_probabilities for factor in factors)
