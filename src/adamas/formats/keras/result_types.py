"""Working out, from a call's arguments, whether it computes in integers and which type its results have."""

from typing import Any

import numpy as np

from adamas.formats.keras import integers
from adamas.formats.keras.calls import KerasCall, KerasTensor
from adamas.formats.keras.connections import flatten
from adamas.formats.keras.layer_tree import KerasLayer
from adamas.formats.keras.layers import operations
from adamas.graph.dtypes import INTEGERS
from adamas.graph.value import Value


def typing_of_call(layer: KerasLayer, call: KerasCall) -> integers.Typing:
    settings, op = layer.record["config"], layer.class_name
    if op in operations.TENSORFLOW_CONVERTERS:
        op = operations.keras_name(settings["function"])
    elif op == "Activation" and settings["activation"] in ("linear", "relu"):
        op = "Identity"
    arguments = list(call.args) or call.tensors
    if layer.is_op:
        arguments = [*call.args, *(argument for key, argument in call.kwargs.items() if key != "name")]
    if op in ("Take", "TakeAlongAxis"):  # The indices are no operand.
        arguments = arguments[:1]
    operands: list[integers.Operand] = []
    for argument in arguments[1:] if op == "Where" else arguments:
        if tensors := _tensors_in(argument):
            operands += ["bool" if x.value.dtype == "bool" else x.integers for x in tensors]
        elif op in integers.WITH_ONLY_OPERANDS and argument is not None:
            operands.append(np.asarray(argument))
    if layer.is_op and str(settings.get("dtype", "")).startswith(("float", "bfloat")):
        return integers.Typing()
    return integers.typing_of(op, operands, is_keras_2=call.version[0] == 2)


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


def _tensors_in(nest: Any) -> list[KerasTensor]:
    return [leaf for leaf in flatten(nest) if isinstance(leaf, KerasTensor)]
