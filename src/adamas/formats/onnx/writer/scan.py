"""The rules for a recurrence that ONNX has no operator for. It becomes a Scan whose body is one step."""

from collections.abc import Mapping, Sequence

import onnx
from onnx import helper

from adamas.formats.onnx.writer.builder import FLOAT, Port
from adamas.formats.onnx.writer.converter import Converted, GraphConverter, Rule
from adamas.graph.scans import Body
from adamas.graph.value import Value


def _value_infos(names: Sequence[str], values: Sequence[Value]) -> list[onnx.ValueInfoProto]:
    element_types = {"float32": FLOAT, "bool": onnx.TensorProto.BOOL}
    return [
        Port(name, element_types[v.dtype], v.shape).value_info()
        for name, v in zip(names, values, strict=True)
    ]


def _scan(converter: GraphConverter, value: Value) -> Converted:
    """Add a Scan, whose outputs are the final states and then the first state's value at every step."""
    op = converter.op
    outer = [converter.tensor(source) for source in value.inputs]
    body: Body = value.attrs["body"]
    step_inputs = [*body.states, *body.items]
    results = [*body.following, body.following[0]]
    inputs = [op.name("step") for _ in step_inputs]
    # The body is built at the end of the outer graph, so that names stay unique, and then cut out of it.
    first_node = len(op.nodes)
    parameters = dict(zip(body.parameters, [*inputs, *outer[len(step_inputs) :]], strict=True))
    inner = GraphConverter(op, converter.rules, {}, parameters)
    inner.convert(results)
    outputs = [op("Identity", inner.tensor(result)) for result in results]
    graph = helper.make_graph(
        op.nodes[first_node:], "step", _value_infos(inputs, step_inputs), _value_infos(outputs, results)
    )
    del op.nodes[first_node:]
    count = len(body.items)
    direction = int(value.attrs["backwards"])
    sequences = [op.transposed(name, [1, 0, 2]) for name in outer[len(body.states) : len(step_inputs)]]
    *states, sequence = op.multi_output(
        len(results),
        "Scan",
        *outer[: len(body.states)],
        *sequences,
        body=graph,
        num_scan_inputs=count,
        scan_input_directions=[direction] * count,
        scan_output_directions=[direction],
    )
    converter.loop_results[value] = [*states, op.transposed(sequence, [1, 0, 2])]
    return states[0]


RULES: Mapping[str, Rule] = {
    "scan": _scan,
    "final": lambda converter, value: converter.loop_results[value.inputs[0]][value.attrs["state"]],
    "history": lambda converter, value: converter.loop_results[value.inputs[0]][-1],
}
