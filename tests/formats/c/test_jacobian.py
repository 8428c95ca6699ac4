"""The exported Jacobian, once compiled, is that of `model.jacobian`."""

import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import adamas as ad
from adamas import data
from tests.formats.c.test_agreement import sequential
from tests.formats.c.test_pipelines import fitted, table
from tests.support.c_programs import SANITIZED, STRICT, Program
from tests.support.guarded import assert_close, seeds
from tests.support.random_networks import random_network

pytestmark = pytest.mark.slow


def test_convolutions_pools_and_a_recurrent_layer_agree():
    images = [ad.Conv2D(3, 3, 2, "same", activation="relu"), ad.MaxPooling2D(2, 1), ad.AveragePooling2D(2, 1)]
    model = sequential((9, 8, 2), *images, ad.Reshape((3, 6)), ad.LSTM(4), ad.Dense(3, "softmax"))
    x = np.random.default_rng(0).normal(size=(3, 9, 8, 2))
    x[2, 0, 0, 0] = np.inf
    model.export("m.c", jacobian=True)
    found = Program(SANITIZED, "jacobian")(x)
    assert_close(found["jacobian"][:2], model.jacobian(x[:2]).reshape(2, -1))
    assert found["code"].tolist() == [0, 0, 1]
    assert np.isnan(found["jacobian"][2]).all()


@pytest.mark.parametrize("seed", seeds(quick=0, slow=1))
def test_a_random_network_agrees_and_checks_its_indices(seed):
    model, (x, tokens), _ = random_network(seed)
    model.export("m.c", jacobian=True)
    program = Program(STRICT, "jacobian")
    blocks = [block.reshape(len(x), -1) for block, _ in model.jacobian([x, tokens])]
    assert_close(program(x, tokens)["jacobian_0"], np.hstack(blocks), 1e-4)
    assert program(x[:1], tokens[:1] - 99)["code"].tolist() == [2]


def test_raw_columns_agree_and_the_self_test_covers_them():
    rows = table().with_columns(site=pl.Series(["north", "south"] * 20), is_new=pl.col("gear") > 2)
    steps = [data.Missing(-999), data.OneHot(["gear", "site"]), data.Log(["mass", "price"], offset=1)]
    steps += [data.Impute("mass", indicator=True), data.Standardize(["mass", "price"])]
    model, _ = fitted([*steps, data.RobustScale("time */", clamp=True)], rows)
    model.export("m.c", jacobian=True)
    source = Path("m.c").read_text()
    assert re.search(r'm_jacobian_columns\[2\] = {\s+"time .*",\s+"mass"\s+}', source)
    rows = rows.with_columns(pl.col("time */") + 9.5)
    raw = rows.drop("price", "site").to_numpy(), rows.select("site").rows()
    found = Program(SANITIZED, "jacobian")(*raw)["jacobian"]
    np.testing.assert_allclose(found, model.jacobian(rows)[:, 0], rtol=1e-3, atol=1e-7)

    Path("m.c").write_text(source.replace("double unit = 1;", "double unit = 1.01;"))
    with pytest.raises(AssertionError, match="The self-test failed"):
        Program(STRICT, "jacobian")(*raw)


def test_the_code_does_not_grow_with_the_outputs():
    counts = []
    for outputs in (20, 40):
        sequential((3,), ad.Dense(8, "tanh"), ad.Dense(outputs)).export("m.c", jacobian=True)
        counts.append(len(re.findall(r";\n", Path("m.c").read_text())))
    assert counts[0] == counts[1]


@pytest.mark.parametrize(
    ("model", "path", "message"),
    [
        (lambda: sequential((3,), ad.Dense(1)), "m.onnx", "only C has a Jacobian"),
        (lambda: sequential((None, 3), ad.GRU(2)), "m.c", "Give export a length"),
        (lambda: sequential((3,), ad.Embedding(2, 2)), "m.c", "indices, which have no derivative"),
        (lambda: fitted([data.OneHot("gear")], table()["gear", "price"])[0], "m.c", "no column has a"),
    ],
)
def test_a_jacobian_that_cannot_be_exported_is_refused(model, path, message):
    with pytest.raises(ad.AdamasError, match=message):
        model().export(path, jacobian=True)
    assert not list(Path().iterdir())
