"""Building one network with Keras's layers and with Adamas's, and comparing their outputs and gradients.

A `Case` is checked in the float64 interpreter, which compiles nothing, unless it says `compiled=True`.
"""

import importlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import adamas as ad
from adamas.formats.lengths import with_shapes
from adamas.graph.composites import expand, expand_for_training
from adamas.graph.gradients import gradients
from adamas.graph.interpreter import interpret
from adamas.graph.value import name_of, parameter
from tests.support.guarded import assert_close
from tests.support.model_files import interpreted_model, network_of

IMAGE, SERIES, VECTOR, TOKENS = (7, 6, 4), (6, 3), (8,), (7,)
"""Shapes of a row. An input of the shape `TOKENS` gets whole numbers below 9, with 0 as padding."""
ROWS = 5


@dataclass(frozen=True)
class Case:
    shapes: tuple | list
    """The shape of a row of the input, or a list with one for each input."""
    network: Callable
    """A function of `keras.layers` or `adamas`, and of the inputs, that gives one output."""
    training: bool = True
    """Whether gradients are taken in training mode. Turn it off for layers that draw random numbers."""
    compiled: bool = False
    """Whether to check `predict` and `model.gradients` on the CPU too."""

    @property
    def row_shapes(self):
        return self.shapes if isinstance(self.shapes, list) else [self.shapes]

    def model(self, library, layers, **options):
        inputs = [library.Input(shape) for shape in self.row_shapes]
        return library.Model(inputs, self.network(layers, *inputs), **options)

    def ours(self):
        return self.model(ad, ad, device="cpu", seed=0)

    def inputs(self):
        """Tokens have padding at the end, at the start, and none."""
        random = np.random.default_rng(0)
        is_real = abs(np.arange(7) - [[0], [6], [3], [1], [5]]) < 4
        return [
            random.integers(1, 9, (ROWS, 7)) * is_real
            if shape == TOKENS
            else 2 * random.standard_normal((ROWS, *shape), np.float32)
            for shape in self.row_shapes
        ]


def chain(shapes, *makers, **options):
    """Return the case of layers in turn. Each maker is (a layer's name, its arguments, its keywords)."""

    def network(lib, *inputs):
        x = list(inputs) if isinstance(shapes, list) else inputs[0]
        for name, *rest in makers:
            keywords = rest.pop() if rest and isinstance(rest[-1], dict) else {}
            x = getattr(lib, name)(*rest, **keywords)(x)
        return x

    return Case(shapes, network, **options)


def each_alone(shapes, *makers, **options):
    """Return a table with a case for each maker, named after it."""
    return {
        re.sub(r"<function \S+ at \w+>", "function", f"{maker} on {shapes}"): chain(shapes, maker, **options)
        for maker in makers
    }


def all_cases():
    """Return the cases of all the tables in `tests/nn/layers/cases/`, by name."""
    paths = sorted(Path(__file__).parents[1].glob("nn/layers/cases/*.py"))
    tables = (importlib.import_module(f"tests.nn.layers.cases.{path.stem}").CASES for path in paths)
    return {name: case for table in tables for name, case in table.items()}


def check_against_keras(keras, torch, case):
    """Compare the outputs in both modes, and the gradients of the inputs and of the weights."""
    ours, theirs, x = case.ours(), case.model(keras, keras.layers), case.inputs()
    _give_same_weights(ours, theirs)
    assert ours.count_params() == theirs.count_params()

    tensors = [torch.tensor(array, requires_grad=array.dtype.kind == "f") for array in x]
    predicted = theirs(tensors, training=False).detach().numpy()
    assert_close(interpreted_model(ours, *x)[0], predicted)

    outputs = theirs(tensors, training=case.training)
    y = np.random.default_rng(1).standard_normal(outputs.shape, np.float32)
    loss = ((outputs - torch.from_numpy(y)) ** 2).mean()
    floats = [tensor for tensor in tensors if tensor.requires_grad]
    sources = [*floats, *(weight.value for weight in theirs.trainable_weights)]
    wanted = [each.numpy() for each in torch.autograd.grad(loss, sources)]
    our_outputs, *found = interpreted_gradients(ours, x, y, case.training)
    assert_close(our_outputs, outputs.detach().numpy())
    _assert_all_close(found[: len(floats)], wanted[: len(floats)])
    _assert_all_close(found[len(floats) :], wanted[len(floats) :])

    if case.compiled:
        assert_close(ours.predict(x), predicted)
        if case.training:
            our_loss, found = ours.gradients(x, y, loss="mse")
            assert our_loss == pytest.approx(loss.item(), rel=1e-5)
            _assert_all_close(found, wanted[len(floats) :])


def _give_same_weights(ours, theirs):
    random = np.random.default_rng(0)
    weights = [random.normal(0, 0.5, weight.shape) for weight in theirs.weights]
    weights = [
        abs(w) + 0.5 if "variance" in v.path else w for w, v in zip(weights, theirs.weights, strict=True)
    ]
    for model in (ours, theirs):
        model.set_weights(weights)
    for layer in theirs.layers:
        if hasattr(layer, "finalize_state"):  # Normalization reads its weights only here.
            layer.finalize_state()


def interpreted_gradients(model, x, y, training):
    """Return the outputs, and the squared error's gradients for the float inputs and the trained weights."""
    network = with_shapes(network_of(model), tuple(array.shape[1:] for array in x))
    targets = parameter("targets", network.outputs[0].value.shape)
    names = [name_of(source.value) for source in (*network.inputs, *network.weights)]
    arrays = dict(zip(names, [*x, *model._state.contents().weights], strict=True))
    arrays |= {"targets": y, "random_key": np.uint32(0), "first_row": np.uint32(0)}
    output = _expanded(network, training)
    floats = [port.value for port, array in zip(network.inputs, x, strict=True) if array.dtype.kind == "f"]
    sources = [*floats, *(weight.value for weight in network.trained)]
    return interpret([output, *gradients(output, sources, (output - targets) * (2 / y.size))], arrays, len(y))


def _expanded(network, training):
    outputs = [network.outputs[0].value]
    if not training:
        return expand(outputs, training=False)[0]
    return expand_for_training(outputs, {weight.value for weight in network.frozen_weights})[0][0]


def _assert_all_close(found, wanted):
    """Together, since a gradient that is 0 in theory, as a bias's before a normalization, has no scale."""
    assert [each.shape for each in found] == [each.shape for each in wanted]
    if wanted:
        assert_close(*(np.concatenate([np.ravel(g) for g in each]) for each in (found, wanted)))
