"""The kernel language as LLVM IR.

A kernel becomes `void name(i64* arguments)`: its scalars, then the address of each buffer. A function with a
result becomes `i64 name(scalars)`. The IR is written as text, which takes a fraction of the time that
building it from objects does.
"""

import struct
from collections import ChainMap

import numpy as np

from adamas.kernels.index import Index, Term
from adamas.kernels.language import Builder, Expr, Place, Statement, Variable

# The instruction for floats, for signed integers and for unsigned ones.
_BINARY = {
    "add": ("fadd", "add", "add"),
    "subtract": ("fsub", "sub", "sub"),
    "multiply": ("fmul", "mul", "mul"),
    "divide": ("fdiv", "sdiv", "udiv"),
    "less": ("fcmp olt", "icmp slt", "icmp ult"),
    "less_equal": ("fcmp ole", "icmp sle", "icmp ule"),
    "equal": ("fcmp oeq", "icmp eq", "icmp eq"),
    "not_equal": ("fcmp une", "icmp ne", "icmp ne"),
    "shift_left": ("", "shl", "shl"),
    "shift_right": ("", "ashr", "lshr"),
    **{op: ("", op, op) for op in ("and", "or", "xor")},
}
_INTRINSICS = {"fma": "fmuladd", "abs": "fabs", "sqrt": "sqrt"}
_FLOAT, _SIGNED, _UNSIGNED = range(3)


def render(k: Builder, name: str, *, x86: bool) -> str:
    renderer = _Renderer(x86)
    for variable in k.variables:
        renderer.line(f"%{variable.name} = alloca {_type(variable)}")
    for buffer, size in k.locals:
        renderer.line(f"%{buffer.name} = alloca {_element(buffer.dtype)}, i64 {size}")
    renderer.block(k.body)
    types = ["i64"] * len(k.scalars) + ["ptr"] * len(k.buffers)
    formal = [f"i64 %{scalar}" for scalar in k.scalars]
    formal += [f"ptr {'' if buffer.aliased else 'noalias '}%{buffer.name}" for buffer in k.buffers]
    ending = [
        *sorted(renderer.declarations),
        'attributes #0 = { noinline nounwind "no-builtins" "min-legal-vector-width"="512" }',
    ]
    # Each starts on a cache line, or a loop's speed would vary by a tenth with what is linked before it.
    if k.has_result:
        head = f"define i64 @{name}({', '.join(formal)}) #0 align 64 {{"
        return "\n".join([head, *renderer.lines, "ret i64 0\n}", *ending])
    return "\n".join(
        [
            f"define internal void @body({', '.join(formal)}) #0 align 64 {{",
            *renderer.lines,
            "ret void\n}",
            f"define void @{name}(ptr %arguments) #0 {{",
            *(
                f"%p{i} = getelementptr i64, ptr %arguments, i64 {i}\n%a{i} = load {kind}, ptr %p{i}"
                for i, kind in enumerate(types)
            ),
            f"tail call void @body({', '.join(f'{kind} %a{i}' for i, kind in enumerate(types))})",
            "ret void\n}",
            *ending,
        ]
    )


def _kind(dtype: str) -> int:
    return _FLOAT if dtype.startswith("float") else _SIGNED if dtype.startswith("int") else _UNSIGNED


def _bits(dtype: str) -> int:
    return 1 if dtype == "bool" else 8 * np.dtype(dtype).itemsize


def _element(dtype: str) -> str:
    return {"float32": "float", "float64": "double"}.get(dtype) or f"i{_bits(dtype)}"


def _vector(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


def _type(value: Expr | Variable) -> str:
    return _vector(_element(value.dtype), value.lanes)


def _name(value: Expr) -> str:
    if value.literal is None:
        return f"%{value.name}"
    if value.dtype.startswith("float"):
        with np.errstate(over="ignore"):
            text = "0x" + struct.pack(">d", np.dtype(value.dtype).type(value.literal)).hex()
    else:
        half = 2 ** (_bits(value.dtype) - 1)
        text = str((int(value.literal) + half) % (2 * half) - half)
    return text if value.lanes == 1 else f"splat ({_element(value.dtype)} {text})"


def _typed(value: Expr) -> str:
    return f"{_type(value)} {_name(value)}"


def _conversion(source: str, target: str) -> str:
    wider = _bits(target) > _bits(source)
    if _kind(source) == _FLOAT:
        return ("fpext" if wider else "fptrunc", "fptosi", "fptoui")[_kind(target)]
    if _kind(target) == _FLOAT:
        return "sitofp" if _kind(source) == _SIGNED else "uitofp"
    if wider:
        return "sext" if _kind(source) == _SIGNED else "zext"
    return "bitcast" if _bits(target) == _bits(source) else "trunc"


class _Renderer:
    def __init__(self, x86: bool) -> None:
        self.x86 = x86
        self.lines: list[str] = ["entry:"]
        self.declarations: set[str] = set()
        self.label = "entry"
        self.computed: ChainMap[str, str] = ChainMap()  # Index arithmetic that this block can reuse.
        self.selects: set[str] = set()
        self.count = 0

    def line(self, text: str) -> None:
        self.lines.append(text)

    def fresh(self) -> str:
        self.count += 1
        return f"t{self.count}"

    def temporary(self, text: str) -> str:
        name = f"%{self.fresh()}"
        self.line(f"{name} = {text}")
        return name

    def pure(self, text: str) -> str:
        if text not in self.computed:
            self.computed[text] = self.temporary(text)
        return self.computed[text]

    def start(self, label: str) -> None:
        self.line(f"{label}:")
        self.label = label

    def intrinsic(self, result: str, name: str, *arguments: str) -> str:
        types = (
            argument[: argument.index(">") + 1] if ">" in argument else argument.split()[0]
            for argument in arguments
        )
        self.declarations.add(f"declare {result} @llvm.{name}({', '.join(types)})")
        return f"call {result} @llvm.{name}({', '.join(arguments)})"

    def index(self, index: Index) -> str:
        total = ""
        for term, by in index.terms:
            part = self.term(term) if by == 1 else self.pure(f"mul nsw i64 {self.term(term)}, {by}")
            total = self.pure(f"add nsw i64 {total}, {part}") if total else part
        if total and index.constant:
            return self.pure(f"add nsw i64 {total}, {index.constant}")
        return total or str(index.constant)

    def term(self, term: Term) -> str:
        operands = [self.index(operand) for operand in term.operands]
        match term.op:
            case "symbol":
                return f"%{term.name}"
            case "same":
                return operands[0]
            case "minimum":
                return self.pure(self.intrinsic("i64", "smin.i64", *(f"i64 {v}" for v in operands)))
        return self.pure(f"{'udiv' if term.op == 'divide' else 'urem'} i64 {operands[0]}, {operands[1]}")

    def address(self, place: Place) -> str:
        # A step for each term, outermost loop first, lets LLVM hoist and share the steps that do not vary.
        element = "i8" if place.buffer.dtype == "bool" else _element(place.buffer.dtype)
        address = f"%{place.buffer.name}"
        for part in (*(Index(0, (term,)) for term in place.at.terms), Index(place.at.constant)):
            if part != Index(0):
                address = self.pure(f"getelementptr {element}, ptr {address}, i64 {self.index(part)}")
        return f"ptr {address}"

    def block(self, statements: list[Statement]) -> None:
        self.computed = self.computed.new_child()
        for statement in statements:
            if statement.op in ("loop", "if", "while"):
                self.control(statement)
            elif statement.result is None:
                self.effect(statement)
            else:
                self.line(f"%{statement.result.name} = {self.expression(statement, statement.result)}")
        self.computed = self.computed.parents

    def control(self, statement: Statement) -> None:
        body, latch, end = self.fresh(), self.fresh(), self.fresh()
        if statement.op == "loop":
            counter, count = statement.operands[0], self.index(statement.operands[1])
            enter = "true" if statement.operands[1].low > 0 else self.temporary(f"icmp sgt i64 {count}, 0")
        elif statement.op == "while":
            enter = self.temporary(f"load i1, ptr %{statement.operands[0].name}")
        else:
            enter = _name(statement.operands[0])
        before = self.label
        self.line(f"br i1 {enter}, label %{body}, label %{end}")
        self.start(body)
        if statement.op == "loop":
            self.line(f"%{counter} = phi i64 [0, %{before}], [%{counter}.next, %{latch}]")
        self.block(statement.body)
        self.line(f"br label %{latch}")
        self.start(latch)
        again = "false"
        if statement.op == "loop":
            self.line(f"%{counter}.next = add nuw nsw i64 %{counter}, 1")
            again = self.temporary(f"icmp ne i64 %{counter}.next, {count}")
        elif statement.op == "while":
            again = self.temporary(f"load i1, ptr %{statement.operands[0].name}")
        self.line(f"br i1 {again}, label %{body}, label %{end}")
        self.start(end)

    def effect(self, statement: Statement) -> None:
        match statement.parts:
            case "set", variable, value:
                self.line(f"store {_typed(value)}, ptr %{variable.name}")
            case "store", place, value:
                stored = _typed(value)
                if value.dtype == "bool":
                    as_bytes = _vector("i8", value.lanes)
                    stored = f"{as_bytes} {self.temporary(f'zext {stored} to {as_bytes}')}"
                elif value.name in self.selects and value.dtype == "float32" and value.lanes > 1:
                    # LLVM would keep a place's old lanes with a masked store, which is slow on AMD chips.
                    fence = self.intrinsic(_type(value), f"arithmetic.fence.v{value.lanes}f32", stored)
                    stored = f"{_type(value)} {self.temporary(fence)}"
                self.line(f"store {stored}, {self.address(place)}, align 1")
            case "atomic_add", place, value:
                self.temporary(f"atomicrmw add {self.address(place)}, {_typed(value)} acq_rel")
            case "atomic_store", place, value:
                self.line(f"store atomic {_typed(value)}, {self.address(place)} release, align 8")
            case "prefetch", place:
                self.line(
                    self.intrinsic("void", "prefetch.p0", self.address(place), "i32 0", "i32 3", "i32 1")
                )
            case "memory", name, address:
                self.line(f"%{name} = inttoptr {_typed(address)} to ptr")
            case "return", value:
                self.line(f"ret {_typed(value)}")
                self.start(self.fresh())
            case ("pause",):
                hint = ("x86.sse2.pause",) if self.x86 else ("aarch64.hint", "i32 1")
                self.line(self.intrinsic("void", *hint))
            case "set_float_mode", place:
                if self.x86:
                    self.line(self.intrinsic("void", "x86.sse.ldmxcsr", self.address(place)))
                else:
                    mode = self.temporary(f"load i64, {self.address(place)}")
                    self.line(self.intrinsic("void", "aarch64.set.fpcr", f"i64 {mode}"))
            case "save_float_mode", place:
                if self.x86:
                    self.line(self.intrinsic("void", "x86.sse.stmxcsr", self.address(place)))
                else:
                    mode = self.temporary(self.intrinsic("i64", "aarch64.get.fpcr"))
                    self.line(f"store i64 {mode}, {self.address(place)}")
            case _:
                raise NotImplementedError(statement.op)

    def expression(self, statement: Statement, result: Expr) -> str:
        op, operands, kind = statement.op, statement.operands, _type(result)
        if op in _BINARY:
            return f"{_BINARY[op][_kind(operands[0].dtype)]} {_typed(operands[0])}, {_name(operands[1])}"
        if op in _INTRINSICS:
            suffix = "f32" if result.lanes == 1 else f"v{result.lanes}f32"
            return self.intrinsic(kind, f"{_INTRINSICS[op]}.{suffix}", *map(_typed, operands))
        match statement.parts:
            case "negative", value:
                return f"fneg {_typed(value)}"
            case "select", *_:
                self.selects.add(result.name)
                return f"select {', '.join(map(_typed, operands))}"
            case "convert", value:
                return f"{_conversion(value.dtype, result.dtype)} {_typed(value)} to {kind}"
            case "reinterpret", value:
                return f"bitcast {_typed(value)} to {kind}"
            case "get", variable:
                return f"load {kind}, ptr %{variable.name}"
            case "load", place if result.dtype == "bool":
                stored = _vector("i8", result.lanes)
                loaded = self.temporary(f"load {stored}, {self.address(place)}, align 1")
                return f"icmp ne {stored} {loaded}, zeroinitializer"
            case "load", place:
                return f"load {kind}, {self.address(place)}, align 1"
            case "index", index:
                return f"add i64 {self.index(index)}, 0"
            case "inside", index, limit:
                return f"icmp ult i64 {self.index(index)}, {self.index(limit)}"
            case "atomic_load", place:
                return f"load atomic i64, {self.address(place)} acquire, align 8"
            case "compare_and_swap", place, old, new:
                swap = f"cmpxchg {self.address(place)}, {_typed(old)}, {_typed(new)} acq_rel acquire"
                return f"extractvalue {{i64, i1}} {self.temporary(swap)}, 1"
            case "address", place:
                return f"ptrtoint {self.address(place)} to i64"
            case "call", function, *arguments:
                callee = self.temporary(f"inttoptr {_typed(function)} to ptr")
                return f"call i64 {callee}({', '.join(map(_typed, arguments))})"
            case "ctpop", value:
                return self.intrinsic("i64", "ctpop.i64", _typed(value))
            case "cttz" | "ctlz", value:
                return self.intrinsic("i64", f"{op}.i64", _typed(value), "i1 false")
            case ("clock",):
                return self.intrinsic("i64", "readcyclecounter")
        return self.rearrange(statement, result)

    def rearrange(self, statement: Statement, result: Expr) -> str:
        kind = _type(result)
        match statement.parts:
            case ("lane_numbers",):
                lanes = ", ".join(f"{_element(result.dtype)} {lane}" for lane in range(result.lanes))
                return f"bitcast {kind} <{lanes}> to {kind}"
            case "splat", value:
                first = self.temporary(f"insertelement {kind} poison, {_typed(value)}, i32 0")
                return f"shufflevector {kind} {first}, {kind} poison, <{result.lanes} x i32> zeroinitializer"
            case "vector", *values:
                vector = "poison"
                for lane, value in enumerate(values):
                    vector = self.temporary(f"insertelement {kind} {vector}, {_typed(value)}, i32 {lane}")
                return f"bitcast {kind} {vector} to {kind}"
            case "shuffle", a, b, (pick,):
                return f"extractelement {_typed(a if pick < a.lanes else b)}, i32 {pick % a.lanes}"
            case "shuffle", a, b, picks:
                mask = ", ".join(f"i32 {pick}" for pick in picks)
                return f"shufflevector {_typed(a)}, {_typed(b)}, <{len(picks)} x i32> <{mask}>"
        raise NotImplementedError(statement.op)
