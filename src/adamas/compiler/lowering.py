"""From a computation's graph to the ops for which a target has kernels."""

from collections import defaultdict
from dataclasses import dataclass

from adamas.compiler.exchanges import with_exchanges, with_own_operands
from adamas.compiler.fusion import LIGHT, unshaped
from adamas.compiler.lookups import repeating_products
from adamas.compiler.plan import Computation
from adamas.compiler.target import Placement, Target
from adamas.graph.primitives import outer_sum
from adamas.graph.scans import Body, invariants
from adamas.graph.value import Value, matmul, parameter
from adamas.graph.walk import rewrite, substitute, topological


@dataclass(frozen=True, repr=False)
class Inside:
    """A `loop` is a scan with all that is asked of it: small computations on arrays of their own.

    Each `result` of the loop is one of those arrays.
    """

    arrays: tuple[str, ...]
    """What they call each of the loop's inputs."""
    before: tuple[Value, ...]
    each_time: tuple[Value, ...]

    def __repr__(self) -> str:
        return " ".join([*self.arrays, *(value.digest.hex() for value in self.each_time)])


def write(name: str, value: Value, **attrs: int) -> Value:
    """With a `length`, the array is a sequence, and this is its entry at the present time."""
    return Value("write", (value,), value.shape, value.dtype, name=name, **attrs)


def lowered_writes(computation: Computation, target: Target) -> list[Value]:
    writes = [write(name, value) for name, value in computation.writes.items()]
    writes = with_exchanges(writes) if computation.ranks.count > 1 else writes
    order = topological(writes)
    histories: defaultdict[Value, list[Value]] = defaultdict(list)
    for value in order:
        if value.op == "history":
            histories[value.inputs[0]].append(value)

    repeats = repeating_products(order)
    new: dict[Value, Value] = {}
    for old in order:
        value = old.with_inputs(new[source] for source in old.inputs)
        if value.op == "scan":
            value = _loop(value, histories[old], target, computation.batch)
        elif value.op in ("final", "history"):
            number = old.attrs["state"] if old.op == "final" else histories[old.inputs[0]].index(old)
            array = f"{'state' if old.op == 'final' else 'history'} {number}"
            value = Value("result", value.inputs, value.shape, value.dtype, array=array)
        elif value.op == "put":  # It writes over the table, and so need not read it.
            value = Value("put", value.inputs[1:], value.shape, value.dtype)
        elif value.op not in LIGHT:
            value = target.lower(_without_transposes(value), computation.batch)
            if old in repeats and target.placement(unshaped(value)) is not Placement.BATCH:
                value = repeats[old].told_to(value, new[repeats[old].indices])
        new[old] = value

    def total_partial_sums(value: Value) -> Value:
        if value.op in LIGHT or value.op == "parameter" or target.placement(value) is not Placement.BLOCK_SUM:
            return value
        return Value("sum_chunks", (value,), value.shape, value.dtype)

    lowered = rewrite([new[each] for each in writes], total_partial_sums)
    return with_own_operands(lowered) if computation.ranks.count > 1 else lowered


def _without_transposes(value: Value) -> Value:
    """A product's kernel can read one of two matrices in either order, so that one needs no copy."""
    if value.op != "matmul" or "strip" in value.attrs:
        return value
    (a, b), transposed = value.inputs, value.attrs["transposed"]
    if b.op == "transpose":
        b, transposed = b.inputs[0], not transposed
    if a.op == "transpose" and len(a.shape) == 2 and not transposed:
        return outer_sum(a.inputs[0], b)
    return matmul(a, b, transposed=transposed)


def _loop(scan: Value, histories: list[Value], target: Target, batch: int) -> Value:
    body: Body = scan.attrs["body"]
    length, outer = scan.attrs["length"], dict(zip(body.parameters, scan.inputs, strict=True))
    states = [state.attrs["name"] for state in body.states]
    writes = [
        *map(write, states, body.following),
        *(write(f"history {n}", each.attrs["of"].value, length=length) for n, each in enumerate(histories)),
    ]
    writes = rewrite(writes, lambda v: v if v.op in LIGHT else target.lower_in_loop(v, batch))

    # Lowering may pack a weight, which is done once, before the loop.
    fixed = invariants([each.inputs[0] for each in writes], [*body.states, *body.items])
    constants = {value: parameter(f"fixed {n}", value.shape, value.dtype) for n, value in enumerate(fixed)}
    inputs = dict(zip(constants.values(), substitute(fixed, outer), strict=True))
    starts = [
        parameter(f"first {name}", state.shape) for name, state in zip(states, body.states, strict=True)
    ]
    inputs |= {start: outer[state] for start, state in zip(starts, body.states, strict=True)}
    items = {}
    for item in body.items:
        sequence = parameter(item.attrs["name"], outer[item].shape, item.dtype)
        inputs[sequence], items[item] = outer[item], Value("at_time", (sequence,), item.shape, item.dtype)

    writes = substitute(writes, constants | items)
    names = tuple(value.attrs["name"] for value in inputs)
    return Value(
        "loop",
        inputs.values(),
        scan.shape,
        scan.dtype,
        inside=Inside(names, tuple(map(write, states, starts)), tuple(writes)),
        length=length,
        backwards=scan.attrs["backwards"],
        flops=length * sum(value.attrs.get("flops", 0) for value in topological(writes)),
    )
