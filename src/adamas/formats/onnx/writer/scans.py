"""A recurrence that ONNX has no op for, as a Scan whose body is one step."""

from collections.abc import Mapping, Sequence

import onnx
from onnx import helper

from adamas.formats.onnx.writer.builder import FLOAT, Port
from adamas.formats.onnx.writer.tensors import Result, Rule, Tensors
from adamas.graph.scans import Body
from adamas.graph.value import Value


def _described(names: Sequence[str], values: Sequence[Value]) -> list[onnx.ValueInfoProto]:
    kinds = {"float32": FLOAT, "bool": onnx.TensorProto.BOOL}
    return [Port(name, kinds[v.dtype], v.shape).described() for name, v in zip(names, values, strict=True)]


def _scan(tensors: Tensors, value: Value) -> Result:
    """It gives the final states, and then the first state at every step."""
    op, outer = tensors.op, [tensors.last(source) for source in value.inputs]
    body: Body = value.attrs["body"]
    changing, results = [*body.states, *body.items], [*body.following, body.following[0]]
    inputs, start = [op.name("step") for _ in changing], len(op.nodes)
    given = dict(zip(body.parameters, [*inputs, *outer[len(changing) :]], strict=True))
    inner = Tensors(op, tensors.rules, {}, given)
    inner.add(results)
    outputs = [op("Identity", inner.last(result)) for result in results]
    graph = helper.make_graph(
        op.nodes[start:], "step", _described(inputs, changing), _described(outputs, results)
    )
    del op.nodes[start:]
    count, direction = len(body.items), int(value.attrs["backwards"])
    sequences = [op.transposed(name, [1, 0, 2]) for name in outer[len(body.states) : len(changing)]]
    *states, sequence = op.several(
        len(results),
        "Scan",
        *outer[: len(body.states)],
        *sequences,
        body=graph,
        num_scan_inputs=count,
        scan_input_directions=[direction] * count,
        scan_output_directions=[direction],
    )
    tensors.loops[value] = [*states, op.transposed(sequence, [1, 0, 2])]
    return states[0]


RULES: Mapping[str, Rule] = {
    "scan": _scan,
    "final": lambda tensors, value: tensors.loops[value.inputs[0]][value.attrs["state"]],
    "history": lambda tensors, value: tensors.loops[value.inputs[0]][-1],
}
