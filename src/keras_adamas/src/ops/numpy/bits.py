"""The ops that read the bits of floats, which the graph cannot. They take only known numbers."""

from typing import Any

import numpy as np
from keras.src.backend.common import standardize_dtype

from keras_adamas.src.dtypes import canonical, floating, is_integer
from keras_adamas.src.errors import unsupported
from keras_adamas.src.operands import convert_to_tensor, result_type
from keras_adamas.src.ops.on_host import fixed_numbers
from keras_adamas.src.tensor import Tensor


def view(x: Any, dtype: Any = None) -> Tensor:
    tensor = convert_to_tensor(x)
    wanted = canonical(dtype or tensor.dtype)
    if dtype and wanted != standardize_dtype(dtype):
        raise unsupported(f"a view as {standardize_dtype(dtype)}")
    are_alike = is_integer(wanted) and is_integer(tensor.dtype) and wanted.itemsize == tensor.dtype.itemsize
    if are_alike or wanted == tensor.dtype:
        return convert_to_tensor(tensor, wanted)
    return convert_to_tensor(fixed_numbers("view", tensor).view(wanted.name))


def nextafter(x1: Any, x2: Any) -> Tensor:
    dtype = floating(result_type(x1, x2))
    start, goal = (fixed_numbers("nextafter", convert_to_tensor(x, dtype)) for x in (x1, x2))
    return convert_to_tensor(np.nextafter(start, goal), dtype)
