"""Exported C, once compiled, gives the model's outputs."""

import json
from pathlib import Path

import numpy as np
import pytest

import adamas as ad
from adamas import ops
from tests.support.c_programs import SANITIZED, STRICT, Program, difference, run, stirred
from tests.support.model_files import RELEASED, interpreted_model, network_of
from tests.support.random_networks import random_network


def sequential(shape, *layers):
    return stirred(ad.Sequential([ad.Input(shape), *layers], seed=0, device="cpu"))


def hidden(*widths):
    return [ad.Dense(width, "relu") for width in widths]


def cnn():
    return sequential(
        (11, 9, 3),
        ad.Conv2D(6, 3, padding="same"),
        ad.BatchNormalization(),
        ad.Activation("relu"),
        ad.Conv2D(70, (3, 2), dilation_rate=(1, 2), activation="relu"),
        ad.MaxPooling2D(),
        ad.Flatten(),
        ad.Dense(10, "softmax"),
    )


MODELS = {
    "wide_mlp": lambda: sequential(
        (784,), *hidden(64), ad.Dropout(0.2), *hidden(512), ad.Dense(10, "softmax")
    ),
    "tiny_mlp": lambda: sequential((6,), *hidden(*[30] * 5), ad.Dense(4)),
    "cnn": cnn,
    "gru": lambda: sequential((20, 5), ad.GRU(24), ad.Dense(3)),
}
pytestmark = pytest.mark.slow

OPTIMISED = ("-Wall", "-Werror", "-O2")


@pytest.mark.parametrize(
    ("name", "flags"), [*((name, STRICT) for name in MODELS), ("cnn", OPTIMISED), ("gru", OPTIMISED)]
)
def test_the_usual_networks_agree_with_predict(name, flags):
    model = MODELS[name]()
    x = np.random.default_rng(0).normal(size=(8, *network_of(model).inputs[0].value.shape[1:]))
    model.export("m.c")
    assert difference(Program(flags)(x), model.predict(x)) < 1e-5


def test_the_released_model_with_every_op_agrees():
    path = RELEASED / "sequence-ops-v3.safetensors"
    x = np.array(json.loads(path.with_suffix(".json").read_text())["x"])
    model = ad.load(path, device="cpu")
    model.export("m.c", length=x.shape[1])
    assert difference(Program(SANITIZED)(x), model.predict(x)) < 1e-5

    run("cc", *STRICT, "-fno-stack-protector", "-fno-pic", "-c", "m.c")
    symbols = [line.split()[-2:] for line in run("nm", "m.o").decode().splitlines()]
    assert {name.lstrip("_") for kind, name in symbols if kind == "U"} <= {
        "sqrtf",
        "fmaf",
        "memcpy",
        "memset",
    }
    assert not [name for kind, name in symbols if kind in "bBdDC"]


@pytest.mark.parametrize("seed", range(4))
def test_a_random_network_agrees(seed):
    model, x, _ = random_network(seed)
    model.export("m.c")
    assert difference(Program(SANITIZED)(*x), interpreted_model(model, *x)) < 1e-5


def test_long_sums_stay_accurate():
    x = ad.Input((140_001,))
    model = ad.Model(x, [ops.mean(x, 1, keepdims=True), ops.max(x, 1, keepdims=True)], device="cpu")
    rows = np.random.default_rng(0).uniform(1, 2, (2, 140_001)).astype(np.float32)
    model.export("m.c")
    assert difference(Program()(rows), [rows.mean(1, dtype=float), rows.max(1)]) < 1e-6


def test_a_length_gives_a_causal_model_both_functions():
    model = sequential((None, 3), ad.Conv1D(4, 3, padding="causal"), ad.GRU(2, return_sequences=True))
    x = np.random.default_rng(0).normal(size=(1, 5, 3))
    model.export("m.c", length=5)
    assert difference(Program()(x), model.predict(x)) < 1e-5
    assert difference(Program(verb="step")(x[0]), model.predict(x)[0]) < 1e-5


def test_steps_follow_a_sequence_of_any_length():
    layers = ad.Conv1D(4, 3, padding="causal"), ad.LSTM(5, return_sequences=True), ad.Dense(2)
    model, x = sequential((None, 3), *layers), np.random.default_rng(0).normal(size=(12, 3))
    model.export("m.c")
    assert "m_predict" not in Path("m.h").read_text()
    program = Program(SANITIZED, "step")
    found, state = program(x), None
    assert difference(found, model.predict(x)) < 1e-5
    for each in x:
        _, state = model.step(each, state)
    np.testing.assert_allclose(found["state"][-1], state, atol=1e-5)

    x[5, 1] = np.inf
    found = program(x)
    assert found["code"].tolist() == [0] * 5 + [1] * 7
    assert np.isnan(found["output"][5:]).all()


def test_a_bad_index_is_an_error_and_leaves_the_state_alone():
    model = sequential((4,), ad.Embedding(5, 3), ad.GRU(4))
    model.export("m.c")
    tokens = [1, 5, -1, 0.5, 3e9, 4, 0, 2]
    found = Program(SANITIZED, "step")(np.array(tokens)[:, None])
    assert found["code"].tolist() == [0, 2, 2, 2, 2, 0, 0, 0]
    assert np.isnan(found["output"][1:5]).all()
    assert difference(found[-1:], model.predict(np.array([[1, 4, 0, 2]]))) < 1e-5


def test_a_number_that_is_not_finite_is_never_hidden():
    x = ad.Input((3,))
    ad.Model(x, [ops.tanh(x[:, :1]), ops.log(x[:, 1:2])], device="cpu").export("m.c")
    found = Program()([[np.inf, 1, 1], [1, 1, np.nan], [1, 1, -np.inf], [1, -1, 1], [3e38, 1, 1]])
    assert found["code"].tolist() == [1, 1, 1, 3, 0]
    assert np.isnan(found["output_0"][:3]).all()
