"""Turning a classifier from scikit-learn's exporter into one of Adamas's, which can be trained.

Such a file has two outputs: each row's label, and its probabilities, often as a map from the labels. Here a
classifier has only the probabilities, and the labels are the model's.
"""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper

from adamas.formats.onnx.reader import protobuf


def simplify_classifier(model: onnx.ModelProto, folder: Path) -> list[Any] | None:
    """Rewrite a classifier in place and return its labels. Return None for any other model."""
    graph = model.graph
    producers: dict[str, NodeProto] = {name: node for node in graph.node for name in node.output}
    stored = {tensor.name: tensor for tensor in graph.initializer}

    def source(name: str, *passed: str) -> NodeProto:
        """Return the node that makes a tensor, looking past these operators."""
        for _ in graph.node:  # A damaged file may have a cycle.
            node = producers.get(name, NodeProto())
            if node.op_type not in ("Identity", *passed) or not node.input:
                return node
            name = node.input[0]
        return NodeProto()

    def is_output(name: str) -> bool:
        return any(source(info.name) is source(name) for info in graph.output)

    labels, derived = None, []
    for node in graph.node:
        if (node.domain, node.op_type) == (protobuf.ML_DOMAIN, "ZipMap"):
            labels = next((_decoded([*a.ints, *a.strings]) for a in node.attribute), None)
            node.CopyFrom(helper.make_node("Identity", node.input, node.output))
    for info in graph.output:
        choice = source(info.name, "Cast", "Reshape")
        if choice.op_type == "Binarizer" and any(map(is_output, choice.input)):
            labels, derived = None, [info]  # A row may have several labels, so the outputs are not classes.
        elif choice.op_type == "ArrayFeatureExtractor" and len(choice.input) == 2:
            classes, best = stored.get(choice.input[0]), source(choice.input[1])
            if classes and best.op_type == "ArgMax" and any(map(is_output, best.input)):
                is_text = classes.data_type == TensorProto.STRING
                labels = _decoded(
                    classes.string_data if is_text else protobuf.read_array(classes, folder).flat
                )
                derived = [
                    info,
                    *(other for other in graph.output if other is not info and other.name == "class_labels"),
                ]
                _restore_softmax(model, source(best.input[0]), producers)
    for info in derived:
        graph.output.remove(info)
    return labels


def _decoded(labels: Any) -> list[Any]:
    return [x.decode(errors="replace") if isinstance(x, bytes) else np.asarray(x).item() for x in labels]


def _restore_softmax(model: onnx.ModelProto, joined: NodeProto, producers: dict[str, NodeProto]) -> None:
    """Write two classes' `[1 - sigmoid(z), sigmoid(z)]` as `softmax([0, z])`, which a loss recognizes."""
    if joined.op_type != "Concat" or len(joined.input) != 2 or [a.i for a in joined.attribute] != [1]:
        return
    complement, sigmoid = (producers.get(name, NodeProto()) for name in joined.input)
    if (complement.op_type, sigmoid.op_type, complement.input[1:]) != ("Sub", "Sigmoid", sigmoid.output[:1]):
        return
    ones = [t for t in model.graph.initializer if t.name == complement.input[0] and t.data_location == 0]
    if ones and len(sigmoid.input) == 1 and protobuf.read_array(ones[0], Path()).ravel().tolist() == [1]:
        widths, inputs = [0, 1, 0, 0], [sigmoid.input[0]]
        if protobuf.read_opset(model) >= 11:
            inputs.append(f"{joined.output[0]} widths")
            model.graph.initializer.append(helper.make_tensor(inputs[1], TensorProto.INT64, [4], widths))
        logits = helper.make_node("Pad", inputs, [f"{joined.output[0]} logits"], "logits")
        logits.attribute.extend([helper.make_attribute("pads", widths)] if len(inputs) == 1 else [])
        joined.CopyFrom(helper.make_node("Softmax", logits.output, joined.output, "softmax", axis=1))
        model.graph.node.insert(list(model.graph.node).index(joined), logits)
