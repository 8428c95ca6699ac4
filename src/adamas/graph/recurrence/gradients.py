"""The gradient of a scan, which is another scan that runs the other way."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import replace

from adamas.graph import primitives, views
from adamas.graph.recurrence import scans
from adamas.graph.recurrence.scans import Body, history
from adamas.graph.rows import with_row_count
from adamas.graph.value import ROWS, Value, constant, parameter
from adamas.graph.walk import substitute, topological

PullBack = Callable[[Sequence[tuple[Value, Value]], Sequence[Value]], list[Value]]


def scan_gradients(
    loop: Value, upstreams: Mapping[Value, Value], requires_grad: Set[Value], pull_back: PullBack
) -> list[tuple[Value, Value]]:
    """Return (input, gradient) for a scan's inputs in `requires_grad`, given its results' gradients.

    A weight's gradient is a sum over rows and time. It is left until after the loop, as one large product.
    """
    if not loop.has_rows:
        return _fixed_scan_gradients(loop, upstreams, requires_grad, pull_back)
    body: Body = loop.attrs["body"]
    outer = dict(zip(body.parameters, loop.inputs, strict=True))
    of_finals = {result.attrs["state"]: g for result, g in upstreams.items() if result.op == "final"}
    of_histories = {result.attrs["of"].value: g for result, g in upstreams.items() if result.op == "history"}

    # One step's gradients, in terms of the forward body and of stand-ins for what flows back into it.
    outputs = [*body.following, *of_histories]
    incoming = [parameter(f"upstream {n}", value.shape) for n, value in enumerate(outputs)]
    wanted = [p for p in (*body.items, *body.constants) if outer[p] in requires_grad]
    step_gradients = pull_back(list(zip(outputs, incoming, strict=True)), [*body.states, *wanted])
    of_states, of_wanted = step_gradients[: len(body.states)], step_gradients[len(body.states) :]

    forward = {value for value in topological(outputs) if value.op != "constant"}
    over_rows = topological([g for g in of_wanted if not g.has_rows], stop=_sums_rows)
    summed = [value for value in over_rows if _sums_rows(value)]
    needed = [*(g for g in of_wanted if g.has_rows), *(source for value in summed for source in value.inputs)]
    recorded = [value for value in dict.fromkeys(needed) if value not in forward]
    read = topological([*of_states, *recorded], stop=forward.__contains__)
    saved = [value for value in read if value in forward and value not in body.constants]
    saved = saved or [body.items[0]]  # A scan takes its length from a sequence.

    def step(states: list[Value], items: list[Value]) -> tuple[list[Value], list[Value]]:
        stand_ins = dict(zip([*incoming, *saved], [*states, *items], strict=True))
        values = substitute([*of_states, *recorded], {c: outer[c] for c in body.constants} | stand_ins)
        return values[: len(states)], values[len(states) :]

    finals, histories = scans.scan(
        step,
        [of_finals.get(n, primitives.broadcast(constant(0), s.shape)) for n, s in enumerate(body.states)],
        [*of_histories.values(), *(history(loop, value) for value in saved)],
        backwards=not loop.attrs["backwards"],
    )
    sequences = dict(zip(recorded, histories, strict=True))

    def over_time(value: Value) -> Value:
        return history(loop, value) if value in forward else sequences[value]

    def total(value: Value) -> Value:
        if value.op == "outer_sum":
            return primitives.outer_sum(*map(over_time, value.inputs))
        if value.op == "conv_kernel_grad":
            return _kernel_gradient_over_time(value, *map(over_time, value.inputs))
        sums = primitives.reduce("sum", over_time(value.inputs[0]), set(range(value.attrs["stop"] + 1)))
        return primitives.reshape(sums, value.shape)

    totals = {value: total(value) for value in summed}
    results = [(outer[state], g) for state, g in zip(body.states, finals, strict=True)]
    for source, g in zip(wanted, of_wanted, strict=True):
        if source in body.items:
            input_gradient = over_time(g)
        elif g.has_rows:
            input_gradient = primitives.reshape(primitives.reduce("sum", over_time(g), {1}), g.shape)
        else:
            (input_gradient,) = substitute([g], totals)
        results.append((outer[source], input_gradient))
    return [(source, g) for source, g in results if source in requires_grad]


def _kernel_gradient_over_time(value: Value, images: Value, upstreams: Value) -> Value:
    """Sum a `conv_kernel_grad` over time, by stacking each row's padded images into one tall image."""
    window = value.attrs["window"]
    _, steps, height, *line = images.shape
    top, stride = window.before[0], window.strides[0]
    lines = -(-(top + height + window.after[0]) // stride)
    images = views.padded(images, 2, top, lines * stride - height - top)
    upstreams = views.padded(upstreams, 2, 0, lines - upstreams.shape[2])
    tall = replace(window, before=(0, window.before[1]), after=(0, window.after[1]))
    images = primitives.reshape(images, (ROWS, steps * lines * stride, *line))
    upstreams = primitives.reshape(upstreams, (ROWS, steps * lines, *upstreams.shape[3:]))
    upstreams = views.sliced(upstreams, 1, (0, tall.output(images.shape[1:3])[0], 1))
    return Value(value.op, (images, upstreams), value.shape, value.dtype, window=tall)


def _fixed_scan_gradients(
    loop: Value, upstreams: Mapping[Value, Value], requires_grad: Set[Value], pull_back: PullBack
) -> list[tuple[Value, Value]]:
    """Differentiate a scan that has a fixed number of rows, by way of the same scan over `ROWS`."""
    actual: dict[Value, Value] = {}

    def placeholder(value: Value, has_rows: bool) -> Value:
        shape = (ROWS, *value.shape[1:]) if has_rows else value.shape
        new = parameter(f"placeholder {len(actual)}", shape, value.dtype)
        actual[new] = value
        return new

    body: Body = loop.attrs["body"]
    inputs = [
        placeholder(value, inner.has_rows) for value, inner in zip(loop.inputs, body.parameters, strict=True)
    ]
    symbolic = Value("scan", inputs, (ROWS,), loop.dtype, **loop.attrs)
    symbolic_upstreams = {}
    for result, upstream in upstreams.items():
        same = Value(result.op, (symbolic,), (ROWS, *result.shape[1:]), result.dtype, **result.attrs)
        symbolic_upstreams[same] = placeholder(upstream, has_rows=True)
    pairs = scan_gradients(
        symbolic, symbolic_upstreams, {v for v in inputs if actual[v] in requires_grad}, pull_back
    )
    gradients = with_row_count([gradient for _, gradient in pairs], actual, loop.shape[0])
    return [(actual[source], gradient) for (source, _), gradient in zip(pairs, gradients, strict=True)]


def _sums_rows(value: Value) -> bool:
    return not value.has_rows and any(source.has_rows for source in value.inputs)
