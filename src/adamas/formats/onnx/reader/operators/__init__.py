"""The functions that convert ONNX's operators, with a file for each family.

To support another operator, write a function of its inputs and attributes that returns a tensor or a list of
them, and decorate it with `@operator("Name")`. Its signature says what is supported:

- A first parameter named `builder` gets the `NetworkBuilder`, for weights, the opset and notes.
- A keyword has the name of one of ONNX's attributes, and any other attribute is refused. An input that older
  opsets had as an attribute takes that attribute's name.
- A `Literal` annotation lists the supported values, of each entry if the attribute is a list.
- A first input that is annotated `Dynamic` is never a constant.

`tests/formats/onnx/reader/test_node_cases.py` then runs ONNX's own test cases of the operator.
"""

import importlib
import pkgutil

for _family in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(_family.name)
