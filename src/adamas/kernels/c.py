"""The kernel language as C. A `Dialect` holds what OpenCL C, CUDA C and C99 spell differently.

A vector becomes one scalar for each lane, which is how a GPU computes anyway. Only memory is accessed as
vectors, where the index is known to be a multiple of four. Indices are 32 bits wide if their bounds allow.
"""

import math
from collections import ChainMap
from dataclasses import dataclass

import numpy as np

from adamas.kernels.index import Index, Term
from adamas.kernels.language import Builder, Expr, Place, Statement, Variable


@dataclass(frozen=True)
class Dialect:
    """The spellings of one kind of C."""

    prelude: str
    """Defines the types `i8` to `u64`, and `as_float`, `as_int` and `as_uint`."""
    kernel: str
    """What precedes a kernel's name, given its `threads`."""
    in_global: str
    restrict: str
    in_local: str
    local_array: str
    group: str
    thread: str
    barrier: str
    float_suffix: str
    """What ends the names of `fma`, `fabs` and `sqrt`."""
    long_loop: str
    """What precedes a long loop. Left to itself, NVRTC unrolls one until its loads take every register."""
    has_pragmas: bool = True
    fma: str = "fma"
    copied_types: tuple[str, ...] = ()
    """The types whose buffers are untyped, and reached by functions such as `load_i32` and `store_i32`."""


OPENCL = Dialect(
    prelude="""#pragma OPENCL FP_CONTRACT OFF
typedef char i8; typedef short i16; typedef int i32; typedef long i64;
typedef uchar u8; typedef ushort u16; typedef uint u32; typedef ulong u64;
""",
    kernel="__kernel __attribute__((reqd_work_group_size({threads}, 1, 1))) void",
    in_global="__global ",
    restrict="restrict",
    in_local="__local ",
    local_array="__local float {name}[{size}] __attribute__((aligned(16)));",
    group="get_group_id(0)",
    thread="get_local_id(0)",
    barrier="barrier(CLK_LOCAL_MEM_FENCE);",
    float_suffix="",
    long_loop="",  # Clang warns aloud where it cannot do as asked.
)
CUDA = Dialect(
    prelude="""typedef signed char i8; typedef short i16; typedef int i32; typedef long long i64;
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32; typedef unsigned long long u64;
#define as_float __int_as_float
#define as_int __float_as_int
#define as_uint __float_as_uint
""",
    kernel='extern "C" __global__ __launch_bounds__({threads}, 1) void',
    in_global="",
    restrict="__restrict__",
    in_local="",
    local_array="__shared__ __align__(16) float {name}[{size}];",
    group="blockIdx.x",
    thread="threadIdx.x",
    barrier="__syncthreads();",
    float_suffix="f",
    long_loop="#pragma unroll 4",
)

_OPERATORS = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
    "shift_left": "<<",
    "shift_right": ">>",
    "less": "<",
    "less_equal": "<=",
    "equal": "==",
    "not_equal": "!=",
    "and": "&",
    "or": "|",
    "xor": "^",
}
_WRAPPING = frozenset({"add", "subtract", "multiply", "shift_left"})
_FUNCTIONS = {"abs": "fabs", "sqrt": "sqrt"}
_VECTORS = {"float32": "float4", "int32": "int4", "uint32": "uint4", "uint8": "uchar4", "bool": "uchar4"}
_REINTERPRET = {"float32": "as_float", "int32": "as_int", "uint32": "as_uint"}
_MOST_UNROLLED = 16


def stored_type(dtype: str) -> str:
    return {"float32": "float", "bool": "u8"}.get(dtype) or f"{dtype[0]}{8 * np.dtype(dtype).itemsize}"


def statements(k: Builder, dialect: Dialect) -> list[str]:
    """Return the body of `k`, for a scope in which its scalars, buffers and local arrays are declared."""
    renderer = _Renderer(k, dialect)
    for variable in k.variables:
        renderer.lines.append(f"{_type(variable.dtype)} {', '.join(_lanes(variable))};")
    renderer.block(k.body)
    return renderer.lines


def _type(dtype: str) -> str:
    return "bool" if dtype == "bool" else stored_type(dtype)


def _lanes(value: Expr | Variable) -> list[str]:
    if isinstance(value, Expr) and value.literal is not None:
        return [_literal(value.literal, value.dtype)] * value.lanes
    return [value.name] if value.lanes == 1 else [f"{value.name}_{lane}" for lane in range(value.lanes)]


def _literal(number: float, dtype: str) -> str:
    if dtype == "int64" and number == -(2**63):  # C reads a minus sign and a number that is too large.
        return f"(-(i64){2**63 - 1} - 1)"
    if dtype != "float32":
        return f"(({_type(dtype)}){int(number)})"
    with np.errstate(over="ignore"):
        single = np.float32(number)
    return f"({single:.9e}f)" if math.isfinite(single) else f"as_float((i32){single.view(np.int32)})"


def _width(*indices: Index) -> int:
    reaches = (
        abs(index.constant) + sum(abs(by) * max(-term.low, term.high) for term, by in index.terms)
        for index in indices
    )
    return 32 if max(reaches) < 2**31 else 64


class _Renderer:
    def __init__(self, k: Builder, dialect: Dialect) -> None:
        self.dialect = dialect
        self.local = {buffer for buffer, _ in k.locals}
        self.lines: list[str] = []
        self.terms: ChainMap[Term, str] = ChainMap()

    def declare(self, kind: str, text: str) -> str:
        name = f"t{len(self.lines)}"
        self.lines.append(f"const {kind} {name} = {text};")
        return name

    def index(self, index: Index, bits: int = 0) -> str:
        wide = f"(i{bits or _width(index)})"
        parts = [wide + self.term(term) + ("" if by == 1 else f" * {by}") for term, by in index.terms]
        if index.constant or not parts:
            parts.append(f"{wide}{index.constant}")
        return f"({' + '.join(parts)})"

    def term(self, term: Term) -> str:
        if term.op == "symbol":
            return term.name
        if term not in self.terms:
            bits = _width(*term.operands)
            operands = [self.index(operand, bits) for operand in term.operands]
            a, b = operands[0], operands[-1]
            text = {
                "same": a,
                "minimum": f"{a} < {b} ? {a} : {b}",
                "divide": f"(u{bits}){a} / (u{bits}){b}",
                "remainder": f"(u{bits}){a} % (u{bits}){b}",
            }[term.op]
            self.terms[term] = self.declare(f"i{bits}", text)
        return self.terms[term]

    def elements(self, place: Place, lanes: int) -> list[str]:
        return [f"{place.buffer.name}[{self.index(place.at + lane)}]" for lane in range(lanes)]

    def as_vector(self, place: Place, lanes: int) -> tuple[str, str] | None:
        """Return the type and lvalue for one access to all the lanes, if aligned. Buffers start aligned."""
        is_aligned = not any(n % 4 for n in (place.at.constant, *(by for _, by in place.at.terms)))
        if lanes != 4 or not is_aligned or place.buffer.dtype not in _VECTORS:
            return None
        kind = _VECTORS[place.buffer.dtype]
        space = self.dialect.in_local if place.buffer in self.local else self.dialect.in_global
        return kind, f"*({space}{kind}*)({place.buffer.name} + {self.index(place.at)})"

    def as_copied(self, place: Place) -> str | None:
        """Return the arguments that name an element of one of the dialect's `copied_types`."""
        is_copied = place.buffer.dtype in self.dialect.copied_types and place.buffer not in self.local
        return f"{place.buffer.name}, {self.index(place.at)}" if is_copied else None

    def block(self, body: list[Statement]) -> None:
        self.terms = self.terms.new_child()
        for statement in body:
            if statement.result is None:
                self.effect(statement)
            else:
                pairs = zip(
                    _lanes(statement.result), self.expression(statement, statement.result), strict=True
                )
                kind = _type(statement.result.dtype)
                self.lines.append(f"const {kind} {', '.join(f'{name} = {text}' for name, text in pairs)};")
        self.terms = self.terms.parents

    def effect(self, statement: Statement) -> None:
        match statement.parts:
            case "loop", name, count:
                head = f"for (i{_width(count)} {name} = 0; {name} < {self.index(count)}; {name}++)"
                if any(inner.op == "barrier" for inner in statement.body):
                    self.lines.append("#pragma unroll 1")  # Unrolled, a product's slices spill registers.
                elif self.dialect.has_pragmas:
                    is_short = count.is_constant and count.constant <= _MOST_UNROLLED
                    self.lines.append("#pragma unroll" if is_short else self.dialect.long_loop)
                self.nested(head, statement)
            case "if", condition:
                self.nested(f"if ({_lanes(condition)[0]})", statement)
            case "set", variable, value:
                self.assign(_lanes(variable), value)
            case "store", place, value:
                if vector := self.as_vector(place, value.lanes):
                    self.lines.append(f"{{ {vector[0]} lanes;")
                    self.assign([f"lanes.{lane}" for lane in "xyzw"], value)
                    self.lines.append(f"{vector[1]} = lanes; }}")
                elif arguments := self.as_copied(place):
                    self.lines.append(f"store_{stored_type(value.dtype)}({arguments}, {_lanes(value)[0]});")
                else:
                    self.assign(self.elements(place, value.lanes), value)
            case ("barrier",):
                self.lines.append(self.dialect.barrier)
            case _:
                raise NotImplementedError(statement.op)

    def nested(self, head: str, statement: Statement) -> None:
        self.lines.append(head + " {")
        self.block(statement.body)
        self.lines.append("}")

    def assign(self, targets: list[str], value: Expr) -> None:
        self.lines.append(" ".join(f"{a} = {b};" for a, b in zip(targets, _lanes(value), strict=True)))

    def expression(self, statement: Statement, result: Expr) -> list[str]:
        match statement.parts:
            case "load", place:
                if vector := self.as_vector(place, result.lanes):
                    loaded = self.declare(*vector)
                    return [f"{loaded}.{lane}" for lane in "xyzw"]
                if arguments := self.as_copied(place):
                    return [f"load_{stored_type(result.dtype)}({arguments})"]
                return self.elements(place, result.lanes)
            case "get", variable:
                return _lanes(variable)
            case "index", index:
                return [self.index(index)]
            case "inside", index, limit:
                bits = _width(index, limit)
                number = self.index(index, bits)
                is_below = f"{number} < {self.index(limit, bits)}"
                return [f"{number} >= 0 && {is_below}" if index.low < 0 else is_below]
            case ("lane_numbers",):
                return [str(lane) for lane in range(result.lanes)]
            case "splat", value:
                return _lanes(value) * result.lanes
            case "vector", *values:
                return [_lanes(value)[0] for value in values]
            case "shuffle", a, b, picks:
                return [(_lanes(a) + _lanes(b))[pick] for pick in picks]
        source = statement.operands[0].dtype
        lanes = zip(*map(_lanes, statement.operands), strict=True)
        return [self.scalar(statement.op, source, result.dtype, *operands) for operands in lanes]

    def scalar(self, op: str, source: str, dtype: str, *operands: str) -> str:
        if op in _WRAPPING and dtype in ("int32", "int64"):  # Signed overflow is undefined in C.
            bits = dtype.removeprefix("int")
            return f"(i{bits})((u{bits}){operands[0]} {_OPERATORS[op]} (u{bits}){operands[1]})"
        if op in _OPERATORS:
            return f" {_OPERATORS[op]} ".join(operands)
        if name := self.dialect.fma if op == "fma" else _FUNCTIONS.get(op):
            return f"{name}{self.dialect.float_suffix}({', '.join(operands)})"
        if op == "reinterpret" and "float32" in (source, dtype):
            return f"{_REINTERPRET[dtype]}({operands[0]})"
        if op in ("convert", "reinterpret"):
            return f"({_type(dtype)}){operands[0]}"
        return {"negative": "-{}", "select": "{} ? {} : {}"}[op].format(*operands)
