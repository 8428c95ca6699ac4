"""Working out, from a call's arguments, whether it computes in integers and which type its results have."""

from typing import Any

import numpy as np

from adamas.formats.keras import integers
from adamas.formats.keras.calls import KerasCall, KerasTensor
from adamas.formats.keras.connections import flatten
from adamas.formats.keras.layer_tree import KerasLayer
from adamas.formats.keras.layers import images, operations
from adamas.graph.dtypes import INTEGERS
from adamas.graph.value import Value, as_number


def typing_of_call(layer: KerasLayer, call: KerasCall) -> integers.Typing:
    settings, op = layer.record["config"], layer.class_name
    if op in operations.TENSORFLOW_CONVERTERS:
        op = operations.keras_name(settings["function"])
    elif op == "Activation" and settings["activation"] in ("linear", "relu"):
        op = "Identity" if settings["activation"] == "linear" else "ReLU"
    elif images.gives_floats(op, settings, call.version):
        return integers.Typing()
    arguments = list(call.args) or call.tensors
    if layer.is_op:
        arguments = [*call.args, *(argument for key, argument in call.kwargs.items() if key != "name")]
    if op in ("Take", "TakeAlongAxis"):  # The indices are no operand.
        arguments = arguments[:1]
    operands: list[integers.Operand] = []
    for argument in arguments[1:] if op == "Where" else arguments:
        if tensors := _tensors_in(argument):
            operands += ["bool" if x.value.dtype == "bool" else x.integer_type for x in tensors]
        elif op in integers.WITH_ONLY_OPERANDS and argument is not None:
            operands.append(np.asarray(argument))
    if layer.is_op and str(settings.get("dtype", "")).startswith(("float", "bfloat")):
        return integers.Typing()
    is_computed = any(x.value.dtype in INTEGERS for x in _tensors_in(arguments))
    return integers.typing_of(op, operands, is_keras_2=call.version[0] == 2, is_computed=is_computed)


def narrowed(
    result: Value, dtype: str | None, layer: KerasLayer, call: KerasCall
) -> tuple[Value, str | None]:
    """Return a result as Keras holds it, and its integer type. `dtype` is the one that its operands imply."""
    if result.dtype not in INTEGERS:  # An exact call gives floats only if a setting, such as a bound, is one.
        return result, None if call.is_exact else dtype
    # A cast declares its type, and indices have their own.
    declared = integers.type_named(layer.record["config"].get("dtype")) if layer.is_op else None
    dtype = declared or (dtype if result.dtype == "int64" else None) or result.dtype
    return integers.wrapped(result, dtype), dtype


def as_output(tensor: KerasTensor) -> Value:
    """Return a model's output in its integer type, even if it was held in float32 so far."""
    is_plain = tensor.integer_type in (None, "bool", "uint64") or tensor.value.dtype in INTEGERS
    return as_number(tensor.value) if is_plain else integers.wrapped(tensor.value, str(tensor.integer_type))


def _tensors_in(nest: Any) -> list[KerasTensor]:
    return [leaf for leaf in flatten(nest) if isinstance(leaf, KerasTensor)]
