"""Integers in exported ONNX, as ONNX Runtime computes them."""

import numpy as np
import pytest

import adamas as ad
from tests.support.typed_expressions import Expressions, inputs, saturated


@pytest.mark.slow
def test_random_expressions_are_numpys(exported):
    expressions, arrays = Expressions(103, 30), inputs(103)
    file = exported(expressions.model())
    types = [port.type for port in file.session.get_inputs()]
    assert types == ["tensor(uint8)", "tensor(int32)", "tensor(int64)", "tensor(float)"]
    expressions.check(file(*arrays), arrays)


def test_a_row_with_nan_has_no_answer_in_any_type(exported):
    x = ad.Input((3,))
    model = ad.Model(x, [x.astype("int32") % 3, x.astype("uint8"), x.astype("bool"), x % -0.7, x // 0.1])
    rows = np.float32([[1, -2.5, 0], [1, np.nan, 2]])
    file = exported(model)
    assert file.proto.opset_import[0].version == 13
    for found, expected in zip(file(rows), model.predict(rows), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


def test_a_running_product_of_any_length_is_exact(exported, nothing_compiled_ahead):
    x, rows = ad.Input((None, 2)), np.full((2, 5, 2), [-3001, 0])
    (found,) = exported(ad.Model(x, ad.ops.cumprod(x.astype("int64"), 1)))(rows)
    np.testing.assert_array_equal(found, rows.cumprod(1), strict=True)


def test_a_nan_of_the_networks_own_is_cast_to_zero(exported):
    model = ad.Sequential([ad.Input((4,)), ad.Lambda(lambda x: (x / x[:, ::-1]).astype("int64"))])
    (found,) = exported(model)([[0, 1, 0, 0]])
    np.testing.assert_array_equal(found[0], saturated(np.float32([np.nan, np.inf, 0, np.nan]), "int64"))
