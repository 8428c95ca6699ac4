"""The onnx package's own cases for each operator. Each must pass or be refused: none may be wrong."""

import os
import re
import warnings
from collections import Counter
from functools import cache
from importlib import import_module
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.backend.test.case import node as node_cases

import adamas as ad
from adamas.formats import foreign
from adamas.formats.onnx.reader.converter import GraphConverter
from adamas.formats.onnx.reader.registry import OPERATORS
from tests.support.model_files import interpreted

PAGE = Path(__file__).parents[4] / "docs/reference/onnx-import.md"
FOR_CONSTANTS = {"Constant", "ConstantOfShape", "If", "Range", "Shape", "Size"}
WITHOUT_CASES = {"Normalizer", "RandomNormalLike", "RandomUniformLike", "Scaler"}
NAMES = sorted({*OPERATORS, "If"})
REASONS = {
    "type": "type .* is not supported|a cast from|not a tensor|Sequence|Optional",
    "empty": "is empty",
    "output": "only its first output",
    "attribute": r"\w+=.* is not supported|peepholes",
    "random": "Dropout is in training mode",
}
OUTCOMES = ("passed", "passed in float32", *REASONS)


@cache
def cases():
    """Importing a module makes its cases. Those of operators that we lack take most of the time."""
    wanted = {name.lower() for name in NAMES} | {"rangeop"}
    folder = Path(node_cases.__file__).parent
    for path in folder.rglob("*.py"):
        if path.stem.replace("_", "") in wanted:
            with warnings.catch_warnings(action="ignore"):
                import_module(
                    ".".join([node_cases.__name__, *path.relative_to(folder).with_suffix("").parts])
                )
    return [
        case
        for case in node_cases._NodeTestCases
        if "_expanded" not in case.name and case.model.graph.node[0].op_type in NAMES
    ]


def as_array(given):
    return numpy_helper.to_array(given) if isinstance(given, onnx.TensorProto) else np.asarray(given)


def with_initializers(case, kept):
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    if model.opset_import[0].domain:
        model.opset_import.insert(0, helper.make_opsetid("", 21))
    model.opset_import[0].version = max(model.opset_import[0].version, 7)  # Not has never changed.
    for place, (info, given) in enumerate(zip(model.graph.input, case.data_sets[0][0], strict=True)):
        if place not in kept and info.type.HasField("tensor_type"):
            model.graph.initializer.append(numpy_helper.from_array(as_array(given), info.name))
    return model


def with_a_batch_axis(model, data):
    """The case as it stands, between a Squeeze and an Unsqueeze of a first axis of 1."""
    graph, is_new = model.graph, model.opset_import[0].version >= 13
    graph.initializer.append(numpy_helper.from_array(np.array([0]), "first axis"))
    axes, attributes = (["first axis"], {}) if is_new else ([], {"axes": [0]})
    graph.node.insert(0, helper.make_node("Squeeze", ["rows", *axes], [data.name], **attributes))
    data.name = "rows"
    data.type.tensor_type.shape.dim.insert(0, onnx.TensorShapeProto.Dimension(dim_value=1))
    for info in graph.output:
        graph.node.append(
            helper.make_node("Unsqueeze", [info.name, *axes], [f"{info.name} rows"], **attributes)
        )
        info.name += " rows"
    return model


def with_the_batch_first(model, data):
    """A time-major recurrent case, behind the Transpose that exporters write."""
    model.graph.node.insert(0, helper.make_node("Transpose", ["rows"], [data.name], perm=[1, 0, 2]))
    dims = data.type.tensor_type.shape.dim
    data.name, dims[0].dim_value, dims[1].dim_value = "rows", dims[1].dim_value, dims[0].dim_value
    if dims[0].dim_value == 1:  # Only a batch that is open, or longer, can be found among an output's axes.
        dims[0].dim_param = "batch"
    return model


def predicted(model, path, compiled, *xs):
    path.write_bytes(model.SerializeToString())
    if compiled and all(x.dtype.kind != "f" or np.isfinite(x).all() for x in xs):  # Else it gives NaN.
        outputs = ad.load(path, device="cpu").predict(list(xs) if xs[1:] else xs[0])
        return outputs if isinstance(outputs, list) else [outputs]
    return interpreted(foreign.read(path), *xs)


def run(case, path, compiled):
    """The first input is the data. Its first axis is the batch, or else it gains one."""
    model, x = with_initializers(case, kept=[0]), as_array(case.data_sets[0][0][0])
    node, data = case.model.graph.node[0], model.graph.input[0]
    if node.op_type == "Attention":  # Each row has its own keys and values, and may have its own mask.
        arrays = list(map(as_array, case.data_sets[0][0]))
        names = [info.name for info in model.graph.input]
        is_shared = [
            name == "attn_mask" and a.shape[:-3] != x.shape[:1] for name, a in zip(names, arrays, strict=True)
        ]
        kept = [place for place, shared in enumerate(is_shared) if not shared]
        return predicted(with_initializers(case, kept), path, compiled, *(arrays[place] for place in kept))
    if node.op_type in ("RNN", "GRU", "LSTM") and not any(a.name == "layout" and a.i for a in node.attribute):
        with warnings.catch_warnings(action="ignore", category=ad.DataWarning):
            outputs = predicted(with_the_batch_first(model, data), path, compiled, x.swapaxes(0, 1))
        return [np.moveaxis(y, 0, -2) for y in outputs]
    with warnings.catch_warnings(action="error", category=ad.DataWarning):
        warnings.filterwarnings("ignore", ".*computed in float32")
        try:
            return predicted(model, path, compiled, x)
        except (ad.AdamasError, ad.DataWarning):
            return [y[0] for y in predicted(with_a_batch_axis(model, data), path, compiled, x[None])]


def fold(case, path):
    """A model needs an output that follows from its inputs, so the constants are read from the converter."""
    model = with_initializers(case, kept=[])
    converter = GraphConverter(model, path.parent)
    with pytest.raises(ad.AdamasError) as refusal:
        converter.convert()
    if not all(info.name in converter.tensors for info in model.graph.output):
        raise refusal.value
    return [converter.tensors[info.name].array for info in model.graph.output]


def outcome(case, path, compiled):
    try:
        is_constant = case.model.graph.node[0].op_type in FOR_CONSTANTS
        outputs = fold(case, path) if is_constant else run(case, path, compiled)
    except (ad.AdamasError, ad.DataWarning) as error:
        unknown = f"{case.name}: {error}"
        return next(
            (reason for reason, pattern in REASONS.items() if re.search(pattern, str(error))), unknown
        )
    for ours, expected in zip(outputs, map(as_array, case.data_sets[0][1]), strict=True):
        assert ours.shape == expected.shape, case.name
        if expected.dtype.kind != "f":
            assert ours.tolist() == expected.tolist(), case.name
        else:
            rtol = max(case.rtol, 2 * float(np.finfo(expected.dtype).eps))
            np.testing.assert_allclose(ours, expected, rtol, max(case.atol, 1e-6), err_msg=case.name)
    types = {as_array(each).dtype.name for side in case.data_sets[0] for each in side}
    return "passed in float32" if types & {"float16", "float64"} else "passed"


def test_the_page_lists_every_operator():
    section = PAGE.read_text().partition("## Operators")[2].partition("\n## ")[0]
    rows = [line for line in section.partition("\n###")[0].splitlines() if line.startswith("|")]
    assert sorted(re.findall(r"`(\w+)`", "".join(rows))) == NAMES
    assert set(re.findall(r"`(\w+)`", rows[-1])) == FOR_CONSTANTS
    assert f"These {len(NAMES)} operators" in section


@pytest.mark.slow
def test_no_case_is_wrong_and_the_page_has_the_counts(tmp_path):
    counts, passed = Counter(), set()
    for case in cases():
        name = case.model.graph.node[0].op_type
        compiled = name not in passed or bool(os.environ.get("ADAMAS_TEST_COMPILE_ALL"))
        counts[result := outcome(case, tmp_path / "case.onnx", compiled)] += 1
        passed |= {name} if result.startswith("passed") else set()
    assert set(NAMES) - passed <= WITHOUT_CASES
    assert set(counts) <= set(OUTCOMES)
    page = PAGE.read_text()
    if f"onnx {onnx.__version__} has" in page:  # Each release brings more cases.
        assert f"has {counts.total()} cases" in page
        stated = [int(count) for count in re.findall(r"^\| (\d+) \|", page, re.MULTILINE)]
        assert stated == [counts[result] for result in OUTCOMES]
