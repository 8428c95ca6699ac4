"""Visiting and rewriting graphs, without recursion, so that depth is no limit."""

from collections.abc import Callable, Iterable, Mapping

from adamas.graph.value import Value


def topological(outputs: Iterable[Value], stop: Callable[[Value], bool] = lambda _: False) -> list[Value]:
    """Return every value that `outputs` depend on, inputs first, without looking past a `stop`."""
    order: list[Value] = []
    seen: set[bytes] = set()  # Digests, since in a user's function `==` of two values compares elements.
    stack = [(value, False) for value in reversed(list(outputs))]
    while stack:
        value, inputs_done = stack.pop()
        if inputs_done:
            order.append(value)
        elif value.digest not in seen:
            seen.add(value.digest)
            stack.append((value, True))
            if not stop(value):
                stack.extend((source, False) for source in reversed(value.inputs))
    return order


def rewrite(outputs: Iterable[Value], rule: Callable[[Value], Value]) -> list[Value]:
    """Return `outputs` with each value replaced by `rule(value)`, which sees its inputs already replaced."""
    outputs = list(outputs)
    new: dict[Value, Value] = {}
    for value in topological(outputs):
        new[value] = rule(value.with_inputs(new[source] for source in value.inputs))
    return [new[value] for value in outputs]


def substitute(outputs: Iterable[Value], replacements: Mapping[Value, Value]) -> list[Value]:
    """Return `outputs` with these values replaced. Neither side of a replacement is searched any further."""
    outputs = list(outputs)
    new = dict(replacements)
    for value in topological(outputs, stop=replacements.__contains__):
        if value not in replacements:
            new[value] = value.with_inputs(new[source] for source in value.inputs)
    return [new[value] for value in outputs]


def dependents(order: Iterable[Value], sources: Iterable[Value]) -> set[Value]:
    """Return `sources` and every value in the topological `order` that is computed from any of them."""
    reached = set(sources)
    for value in order:
        if not reached.isdisjoint(value.inputs):
            reached.add(value)
    return reached
