"""Differentiating attention, and writing its ops and their gradients in plain ops."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from adamas.graph import primitives
from adamas.graph.attention import nodes, spelled_out
from adamas.graph.attention.nodes import DIFFERENTIABLE, Attention
from adamas.graph.value import Value, constant, parameter
from adamas.graph.walk import rewrite, substitute

PullBack = Callable[[Sequence[tuple[Value, Value]], Sequence[Value]], list[Value]]
"""`graph.gradients.pull_back`, which imports this module."""


def differentiable_places(y: Value) -> list[int]:
    """Return the places of the inputs to which a gradient flows back from one of the fused ops.

    The result and the statistics only save `attention_grad` from computing them again, so it is
    differentiated as a function of the operands and the upstream gradient alone.
    """
    operands = list(range(3 + y.attrs["has_bias"]))
    return [*operands, len(y.inputs) - 1] if y.op == "attention_grad" else operands


def input_gradient(y: Value, index: int, g: Value, pull_back: PullBack) -> Value:
    """Carry the gradient `g` of `y` back to an input. That of a bias has yet to be summed to its shape."""
    if y.op == "attention_grad":
        stand_ins = _stand_ins(y)
        (found,) = pull_back([(_spelled_out_gradient(y, stand_ins, pull_back), g)], [stand_ins[index]])
        return substitute([found], dict(zip(stand_ins, y.inputs, strict=True)))[0]
    if DIFFERENTIABLE[index] == "bias" and y.inputs[index].shape[3] == 1:
        # Adding one number to all of a query's scores does not change their softmax.
        return primitives.broadcast(constant(0), y.inputs[index].shape)
    return nodes.gradient(y, g, DIFFERENTIABLE[index])


def in_plain_ops(outputs: Sequence[Value], pull_back: PullBack) -> list[Value]:
    """Return the same results without the fused ops, for a target that has no kernels for them."""

    def rule(value: Value) -> Value:
        if value.op == "attention":
            return spelled_out.result(Attention.of(value, value.inputs))
        if value.op == "attention_grad":
            stand_ins = _stand_ins(value)
            found = _spelled_out_gradient(value, stand_ins, pull_back)
            return substitute([found], dict(zip(stand_ins, value.inputs, strict=True)))[0]
        return value

    return rewrite(outputs, rule)


def _stand_ins(y: Value) -> list[Value]:
    """Return a parameter for each input, so that inputs which are equal, or depend on others, stay apart."""
    return [parameter(f"attention {y.digest.hex()} {n}", x.shape, x.dtype) for n, x in enumerate(y.inputs)]


def _spelled_out_gradient(y: Value, inputs: list[Value], pull_back: PullBack) -> Value:
    """Return what the `attention_grad` op `y` would give for these inputs."""
    a = Attention.of(y, inputs)
    if y.attrs["of"] == "bias" and a.bias is not None:
        a = replace(a, bias=primitives.broadcast(a.bias, y.shape))
    return pull_back([(spelled_out.result(a), inputs[-1])], [getattr(a, y.attrs["of"])])[0]
