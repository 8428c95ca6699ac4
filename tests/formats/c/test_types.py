"""Integers in exported C, under the sanitizers."""

from pathlib import Path

import numpy as np
import pytest

import adamas as ad
from tests.support.c_programs import SANITIZED, Program, run
from tests.support.typed_expressions import WIDTH, Expressions, inputs

pytestmark = pytest.mark.slow


def test_random_expressions_are_numpys():
    expressions, arrays = Expressions(102, 20), inputs(102)
    expressions.model().export("m.c")
    assert "const int64_t input_2[" in Path("m.h").read_text()
    found = Program(SANITIZED)(*arrays)
    assert not found["code"].any()
    expressions.check([found[name] for name in found.dtype.names[1:]], arrays)
    run("c++", "-Wall", "-Wextra", "-Werror", "-fsyntax-only", "-x", "c++", "m.c")


def test_a_bad_input_blanks_the_outputs_of_each_type():
    x = ad.Input((WIDTH,))
    model = ad.Model(x, [x.astype("int32") % 3, x.astype("uint8"), x.astype("bool"), x % 3])
    model.export("m.c")
    rows = np.float32([np.arange(WIDTH) - 2.5, np.full(WIDTH, np.nan)])
    found = Program()(rows)
    assert found["code"].tolist() == [0, 1]
    for name, expected in zip(found.dtype.names[1:], model.predict(rows), strict=True):
        np.testing.assert_array_equal(found[name], expected)
