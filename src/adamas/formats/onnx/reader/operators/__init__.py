"""The functions that convert ONNX's operators, with a file for each family.

To support another operator, write a function `(builder, *inputs, **attributes)` that returns a tensor or a
list of them, and decorate it with `@operator("Name")`. Its signature says what is supported:

- A parameter has the name of one of ONNX's attributes, and any other attribute is refused. An input that
  older opsets had as an attribute takes that attribute's name.
- A `Literal` annotation lists the supported values, of each entry if the attribute is a list.
- A first input that is annotated `Dynamic` is never a constant.

`tests/formats/onnx/reader/test_node_cases.py` then runs ONNX's own test cases of the operator.
"""

from adamas.formats.onnx.reader.operators import (  # noqa: F401
    constants,
    convolution,
    elementwise,
    matmul,
    normalization,
    recurrent,
    reductions,
    reshaping,
    resize,
)
