"""The derivatives of a SQL expression by its columns, by the chain rule over its syntax tree.

Polars computes each part of the expression from its text, and the rules here use those values.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from adamas.data.batches import Array
from adamas.data.pipeline.sql.expression import evaluate, parse_expression
from adamas.data.pipeline.sql.parser import Node


def _first_equal(y: Array, *operands: Array) -> list[Array]:
    first = np.argmax([operand == y for operand in operands], axis=0)
    return [first == place for place in range(len(operands))]


# Each takes the result and the operands, and returns the derivative by each operand.
_RULES: Mapping[str, Callable[..., Sequence[Any]]] = {
    "+": lambda y, a, b: (1, 1),
    "-": lambda y, a, b: (1, -1),
    "*": lambda y, a, b: (b, a),
    "/": lambda y, a, b: (1 / b, -y / b),
    "negate": lambda y, a: (-1,),
    "cast": lambda y, a: (1,),
    "abs": lambda y, a: (np.sign(a),),
    "sqrt": lambda y, a: (0.5 / y,),
    "cbrt": lambda y, a: (1 / (3 * y * y),),
    "exp": lambda y, a: (y,),
    "ln": lambda y, a: (1 / a,),
    "log2": lambda y, a: (1 / (a * np.log(2)),),
    "log10": lambda y, a: (1 / (a * np.log(10)),),
    "log1p": lambda y, a: (1 / (1 + a),),
    "sin": lambda y, a: (np.cos(a),),
    "cos": lambda y, a: (-np.sin(a),),
    "tan": lambda y, a: (1 + y * y,),
    "asin": lambda y, a: (1 / np.sqrt(1 - a * a),),
    "acos": lambda y, a: (-1 / np.sqrt(1 - a * a),),
    "atan": lambda y, a: (1 / (1 + a * a),),
    "atan2": lambda y, a, b: (b / (a * a + b * b), -a / (a * a + b * b)),
    "degrees": lambda y, a: (180 / np.pi,),
    "radians": lambda y, a: (np.pi / 180,),
    **dict.fromkeys(("%", "mod"), lambda y, a, b: (1, (y - a) / b)),
    **dict.fromkeys(("pow", "power"), lambda y, a, b: (chained(b, a ** (b - 1)), chained(y, np.log(a)))),
    **dict.fromkeys(("greatest", "least", "coalesce", "ifnull", "nullif"), _first_equal),
}
_STEPWISE = (
    *("floor", "ceil", "round", "sign", "//", "and", "or", "not"),
    *("=", "==", "<>", "!=", "<", ">", "<=", ">=", "between", "in", "is"),
)
_FLOAT_TYPES = ("float", "double", "real")


def chained(outer: Any, inner: Any) -> Array:
    """Multiply two derivatives. Where the outer one is 0, the inner one is unused, and may be NaN."""
    return np.where(outer == 0, 0, outer * inner)


class Derivative:
    """How an expression that gives a number changes with the columns that it reads."""

    def __init__(self, sql: str) -> None:
        expression = parse_expression(sql)
        self._text, self._root = expression.text, expression.nodes[-1]
        self.names = list(dict.fromkeys(node.value for node in expression.nodes if node.kind == "column"))
        """The columns that it reads, in the order of the inputs of its `BoundExpression`."""
        self._nodes = [self._root]
        """The nodes through which the result changes smoothly, each before its operands."""
        self.obstacles: dict[str, str] = {}
        """For each column that passes through a function with no rule, that function."""
        for node in self._nodes:  # The list grows while it is read.
            self._nodes += _smooth_operands(node)
            if node.kind not in (*_RULES, *_STEPWISE, "case", "if", "column"):
                parts = (each for each in expression.nodes if node.start <= each.start < node.stop)
                self.obstacles |= {part.value: node.kind for part in parts if part.kind == "column"}
        self.smooth = {node.value for node in self._nodes if node.kind == "column"}
        """The columns by which it has a derivative."""

    def by_column(self, inputs: Sequence[pl.Series]) -> dict[str, Array]:
        """Return the derivative by each of `smooth`, given the values of `names`."""
        frame = pl.DataFrame(dict(zip(self.names, inputs, strict=True)))
        columns = evaluate([*map(self._text_of, self._nodes), *map(self._choice_text, self._nodes)], frame)
        arrays = [column.cast(pl.Float64, strict=False).to_numpy() for column in columns]
        values = dict(zip(self._nodes, arrays, strict=False))
        upstream: dict[Node, Any] = {self._root: np.ones(frame.height)}
        totals: dict[str, Array] = {}
        for node, choice in zip(self._nodes, arrays[len(self._nodes) :], strict=True):
            if node.kind == "column":
                totals[node.value] = totals.get(node.value, 0) + upstream[node]
            elif operands := _smooth_operands(node):
                if node.kind in _RULES:
                    partials = _RULES[node.kind](values[node], *map(values.__getitem__, operands))
                else:
                    partials = [choice == place for place in range(len(operands))]
                upstream |= {x: chained(upstream[node], d) for x, d in zip(operands, partials, strict=True)}
        return totals

    def _text_of(self, node: Node) -> str:
        return self._text[node.start : node.stop]

    def _choice_text(self, node: Node) -> str:
        """Return a CASE or an IF with each of its results replaced by its number."""
        if node.kind not in ("case", "if"):
            return "0"
        text, start = "", node.start
        for place, operand in enumerate(_smooth_operands(node)):
            text += f"{self._text[start : operand.start]} {place} "
            start = operand.stop
        return text + self._text[start : node.stop]


def _smooth_operands(node: Node) -> Sequence[Node]:
    if node.kind == "case":
        return [
            x for word, x in zip(node.value.split(), node.operands, strict=True) if word in ("then", "else")
        ]
    if node.kind == "if":
        return node.operands[1:]
    is_rounding = node.kind == "cast" and not node.value.startswith(_FLOAT_TYPES)
    return node.operands if node.kind in _RULES and not is_rounding else ()
