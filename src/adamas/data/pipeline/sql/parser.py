"""The syntax tree of a SQL expression, from which its cost and its integer arithmetic are found.

Polars computes the expression from its text. Its own tree is of no use here, because it repeats operands, and
so can take exponential time to build. Precedence follows Polars' parser.
"""

import re
from dataclasses import dataclass

from adamas.errors import AdamasError

_MAX_DEPTH = 100  # Polars refuses less than this, and Python's stack holds more.
_TOKEN = re.compile(
    r"""'(?:[^']|'')*'|"(?:[^"]|"")*"|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?!\w)|\w+"""
    r"|<=>|[<>=!]=|<>|::|//|\|\||!?~~?\*?|\S"
)
PATTERN_OPERATORS = frozenset(
    {"like", "ilike", "regexp", "rlike", "~", "~*", "!~", "!~*", "~~", "~~*", "!~~", "!~~*"}
)
_PRECEDENCE = {
    **dict.fromkeys(("::", "[", "."), 50),
    **dict.fromkeys(("*", "/", "//", "%", "||"), 40),
    **dict.fromkeys(("+", "-"), 30),
    **dict.fromkeys(("=", "==", "<>", "!=", "<", ">", "<=", ">=", "<=>", "between", "in"), 20),
    **{operator: 19 if operator.isalpha() else 20 for operator in PATTERN_OPERATORS},
    "xor": 24,
    "&": 23,
    "|": 21,
    "is": 17,
    "null": 17,
    "and": 10,
    "or": 5,
}
_SIGN_PRECEDENCE, _NOT_PRECEDENCE = 40, 15
_TYPE_SUFFIXES = frozenset({"precision", "varying", "unsigned", "integer", "with", "without", "time", "zone"})
_TIME_UNITS = re.compile(r"(year|quarter|month|week|day|hour|minute|(milli|micro|nano)?second)s?")


@dataclass(frozen=True, eq=False)
class Node:
    kind: str
    """An operator or a function in lower case, or "column", "text", "literal", "negate", "case" or "list"."""
    operands: tuple["Node", ...]
    start: int
    stop: int
    """The node's text is `sql[start:stop]`."""
    value: str = ""
    """A column's name, a text's characters, the type of a cast, or the words of a CASE."""


def parse(sql: str) -> list[Node]:
    """Return the nodes of the tree, each after its operands, so that the last is the whole expression."""
    parser = _Parser(sql)
    parser.expression()
    parser.expect("")
    return parser.nodes


def _unquoted(token: str) -> str:
    return token[1:-1].replace(token[0] * 2, token[0]) if token[0] in "'\"" else token


class _Parser:
    """A precedence-climbing parser. The empty word stands for the end of the text."""

    def __init__(self, sql: str) -> None:
        self.nodes: list[Node] = []
        self._tokens = list(_TOKEN.finditer(sql))
        self._words = [token[0].lower() for token in self._tokens] + ["", ""]
        self._position = self._depth = 0

    def _peek(self, ahead: int = 0) -> str:
        return self._words[self._position + ahead]

    def _peek_operator(self) -> str:
        """Return the next word, or the one after a NOT, as in NOT IN."""
        return self._peek(1) if self._peek() == "not" else self._peek()

    def _accept(self, *words: str) -> bool:
        is_next = self._peek() in words
        if is_next:
            self._position += 1
        return is_next

    def _take(self) -> str:
        if not self._peek():
            raise self._unexpected()
        self._position += 1
        return self._tokens[self._position - 1][0]

    def expect(self, word: str) -> None:
        if not self._accept(word):
            raise self._unexpected()

    def _unexpected(self) -> AdamasError:
        return AdamasError(
            f"it has {self._peek()[:40]!r} out of place." if self._peek() else "it ends early."
        )

    def _node(self, kind: str, operands: list[Node], first: int, value: str = "") -> Node:
        """Add a node that spans from the token at index `first` to the last one taken."""
        start, stop = self._tokens[first].start(), self._tokens[self._position - 1].end()
        self.nodes.append(Node(kind, tuple(operands), start, stop, value))
        return self.nodes[-1]

    def expression(self, above: int = 0) -> Node:
        """Parse an expression, up to the first operator whose precedence is no higher than `above`."""
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            raise AdamasError("it is nested too deeply.")
        first = self._position
        left = self._operand()
        while _PRECEDENCE.get(operator := self._peek_operator(), 0) > above:
            self._accept("not")
            self._take()
            if operator == "::":
                left = self._node("cast", [left], first, self._type())
            elif operator == ".":  # The table's name came first.
                self.nodes.pop()
                left = self._node("column", [], first, _unquoted(self._take()))
            else:
                left = self._node(operator, [left, *self._right_operands(operator)], first)
        self._depth -= 1
        return left

    def _right_operands(self, operator: str) -> list[Node]:
        if operator == "[":
            return self._list("]")
        if operator == "in":
            self.expect("(")
            return self._list(")")
        if operator == "between":
            low = self.expression(_PRECEDENCE[operator])
            self.expect("and")
            return [low, self.expression(_PRECEDENCE[operator])]
        if operator == "is":
            self._accept("not")
            if self._take().lower() != "distinct":
                return []
            self.expect("from")
            return [self.expression()]
        return [] if operator == "null" else [self.expression(_PRECEDENCE[operator])]

    def _operand(self) -> Node:
        first, word = self._position, self._peek()
        if not re.match(r"""[-+(\['"\w]|\.\d""", word):
            raise self._unexpected()
        token = self._take()
        if word == "(":
            inner = self.expression()
            self.expect(")")
            return inner
        if word == "+":
            return self.expression(_SIGN_PRECEDENCE)
        if word == "-" and self._peek()[:1].isdigit() and self._peek(1) != "::":
            self._take()
            return self._node("literal", [], first)
        if word == "-":
            return self._node("negate", [self.expression(_SIGN_PRECEDENCE)], first)
        if word == "not":
            return self._node("not", [self.expression(_NOT_PRECEDENCE)], first)
        if word == "[" or (word == "array" and self._accept("[")):
            return self._node("list", self._list("]"), first)
        if word == "case" and "when" in self._words:
            return self._case(first)
        if word[0] == "'":
            return self._node("text", [], first, _unquoted(token))
        if word[0].isalpha() and self._accept("("):
            return self._call(word, first)
        if word == "interval" or (word[0].isalpha() and self._peek().startswith("'")):  # As in DATE '...'.
            self._take()
            if _TIME_UNITS.fullmatch(self._peek()):
                self._take()
            return self._node("literal", [], first)
        if word[0] in ".0123456789" or word in ("null", "true", "false"):
            return self._node("literal", [], first)
        return self._node("column", [], first, _unquoted(token))

    def _list(self, closing: str) -> list[Node]:
        items = [] if self._peek() == closing else [self.expression()]
        while self._accept(",", "from", "for"):
            items.append(self.expression())
        self.expect(closing)
        return items

    def _call(self, name: str, first: int) -> Node:
        if name in ("cast", "try_cast"):
            operand = self.expression()
            self.expect("as")
            to = self._type()
            self.expect(")")
            return self._node("cast", [operand], first, to)
        if name == "extract":
            self._take()
            self._accept("from", ",")
        if name == "trim":
            self._accept("both", "leading", "trailing")
            self._accept("from")
        return self._node(name, self._list(")"), first)

    def _type(self) -> str:
        name = self._take().lower()
        while self._peek() in _TYPE_SUFFIXES or self._peek() in ("(", "["):
            if closing := {"(": ")", "[": "]"}.get(self._take()):
                self._list(closing)
        return name

    def _case(self, first: int) -> Node:
        words, operands = [], []
        if self._peek() != "when":  # As in CASE x WHEN 1 THEN ...
            words.append("case")
            operands.append(self.expression())
        while self._peek() in ("when", "then", "else"):
            words.append(self._take().lower())
            operands.append(self.expression())
        self.expect("end")
        return self._node("case", operands, first, " ".join(words))
