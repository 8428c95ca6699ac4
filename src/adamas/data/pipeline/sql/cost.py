"""The work that a SQL expression takes, in the units of `limits.py`, as measured on Polars 2.2."""

import re
from collections.abc import Mapping, Sequence

from adamas.data.pipeline import limits
from adamas.data.pipeline.limits import TextSize
from adamas.data.pipeline.sql.parser import PATTERN_OPERATORS, Node

PER_CHARACTER = 2_000
_PER_NODE = 15_000
_PER_NODE_BELOW = 1_300  # Polars works out a node's type afresh for each node above it.
_PER_TYPE_BELOW_PRODUCT = 60  # It repeats all of that for each product or quotient above.
_PER_PATTERN_CHARACTER = 50_000
_PER_COMPUTED_PATTERN = 20_000_000
_COPIES = {
    "between": (2,),
    "nullif": (2,),
    "[": (1, 4),
    "date_part": (1, 2),
    "extract": (2,),
    "left": (3, 4),
    "right": (3, 4),
    "substr": (2, 3, 3),
    "strpos": (2, 2),
    "split_part": (2, 2, 5),
    "replace": (2, 4, 3),
    **dict.fromkeys(PATTERN_OPERATORS, (2, 4)),
}
"""How often Polars repeats each operand when it rewrites an operation, at the most."""
_NOT_REPEATED_WITH_LITERALS = frozenset({"replace", "substr", "in", *PATTERN_OPERATORS})
_CHOICES = frozenset({"case", "if", "ifnull", "nullif", "coalesce", "greatest", "least", "[", "list"})
_PARTS_OF_TEXT = frozenset(
    {"left", "right", "substr", "split_part", "trim", "ltrim", "rtrim", "lower", "upper"}
    | {"array_lower", "array_upper"}
)
_NUMBER_AS_TEXT = TextSize(40, 40)


def _is_literal(node: Node) -> bool:
    return node.kind in ("text", "literal")


def operand_copies(node: Node) -> list[int]:
    """Return how often each operand appears in the expression that Polars builds."""
    copies = _COPIES.get(node.kind, ())
    if node.kind in _NOT_REPEATED_WITH_LITERALS and all(map(_is_literal, node.operands[1:])):
        copies = ()
    elif node.kind == "in":
        copies = (len(node.operands) - 1,)
    elif node.value.startswith("case ") and node.kind == "case":
        copies = (node.value.count("when"),)
    return [*copies, *[1] * len(node.operands)][: len(node.operands)]


def planning_work(nodes: Sequence[Node]) -> dict[Node, int]:
    """Return the work of planning each node with its operands, which does not depend on the columns."""
    sizes: dict[Node, int] = {}
    type_checks: dict[Node, int] = {}
    total: dict[Node, int] = {}
    for node in nodes:
        counted = list(zip(operand_copies(node), node.operands, strict=True))
        sizes[node] = 1 + sum(count * sizes[operand] for count, operand in counted)
        type_checks[node] = sizes[node] + sum(count * type_checks[operand] for count, operand in counted)
        work = _PER_NODE + _PER_NODE_BELOW * sizes[node] + _pattern_work(node)
        if node.kind == "case":  # Each branch is nested in the one before.
            work += _PER_NODE_BELOW * sizes[node] * len(node.operands) // 16
        if node.kind in ("*", "/", "//", "%", "mod"):
            work += _PER_TYPE_BELOW_PRODUCT * type_checks[node]
        total[node] = limits.check_work(work + sum(count * total[operand] for count, operand in counted))
    return total


def _pattern_work(node: Node) -> int:
    if node.kind not in ("regexp_like", *PATTERN_OPERATORS) or len(node.operands) < 2:
        return 0
    pattern = node.operands[1]
    if pattern.kind != "text":
        return _PER_COMPUTED_PATTERN
    repeats = sum(map(int, re.findall(r"(\d{1,6}),?\s*\}", pattern.value)))
    return _PER_PATTERN_CHARACTER * (len(pattern.value) + 8 * min(repeats, 200))


def text_growth(nodes: Sequence[Node], columns: Mapping[str, TextSize | None]) -> tuple[TextSize | None, int]:
    """Return the size of the result if it may be text, and the total growth of all texts on the way to it."""
    sizes: dict[Node, TextSize | None] = {}
    growth: dict[Node, int] = {}
    for node in nodes:
        is_column = node.kind == "column"
        size = sizes[node] = columns[node.value] if is_column else _text_size(node, sizes)
        counted = zip(operand_copies(node), node.operands, strict=True)
        below = sum(count * growth[operand] for count, operand in counted)
        growth[node] = below + (size.growth if size else 0)
        limits.check_work(growth[node] * limits.WORK_PER_TEXT_CHARACTER)
    return sizes[nodes[-1]], growth[nodes[-1]]


def _text_size(node: Node, sizes: Mapping[Node, TextSize | None]) -> TextSize | None:
    if node.kind == "text":
        return TextSize.of_literal(node.value)
    has_text = any(sizes[operand] for operand in node.operands)
    texts = [sizes[operand] or _NUMBER_AS_TEXT for operand in node.operands]
    if not texts:
        return None
    if node.kind in ("concat", "||") or (node.kind == "+" and has_text):
        return TextSize.joined(texts)
    if node.kind == "replace" and len(texts) == 3:
        pattern = node.operands[1]
        return texts[0].replaced(pattern.value if pattern.kind == "text" else "", texts[2])
    is_to_number = node.kind == "cast" and re.search("int|float|double|real|numeric|dec|bool", node.value)
    if node.kind in _PARTS_OF_TEXT or (node.kind == "cast" and not is_to_number):
        return texts[0]
    return TextSize.any_of(texts) if node.kind in _CHOICES and has_text else None
