"""Convolutions over images of shape (rows, height, width, channels), and over sequences."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, final

from adamas.arguments import strict, whole, whole_numbers
from adamas.errors import AdamasError
from adamas.graph import ops, windows
from adamas.graph.value import Value
from adamas.graph.windows import Window, image_size
from adamas.nn import activations
from adamas.nn.activations import activate
from adamas.nn.initializers import Start, initializer
from adamas.nn.layer import Layer, Scope
from adamas.nn.layers.sliding import OneOrTwo, along_time, check_sequence, lengths, padded, padding_of
from adamas.nn.masks import Masked
from adamas.nn.padding import filled


def _window(layer: "_Conv | DepthwiseConv2D", rank: int) -> Window:
    size, strides, dilation = (
        lengths(name, getattr(layer, name), rank) for name in ("kernel_size", "strides", "dilation_rate")
    )
    return Window(size, strides, dilation)


def _finish(layer: "_Conv | DepthwiseConv2D", y: Value, scope: Scope) -> Value:
    if layer.use_bias:
        y = y + scope.weight("bias", y.shape[-1:], layer.bias_initializer)
    return activate(y, layer.activation)


@dataclass(frozen=True, eq=False)
class _Conv(Layer):
    rank: ClassVar[int]

    filters: int
    kernel_size: OneOrTwo
    strides: OneOrTwo = 1
    padding: str = "valid"
    _: KW_ONLY
    dilation_rate: OneOrTwo = 1
    groups: int = 1
    activation: activations.Choice = None
    use_bias: bool = True
    kernel_initializer: Start = "glorot_uniform"
    bias_initializer: Start = "zeros"

    def _check(self) -> None:
        if whole("filters", self.filters) % whole("groups", self.groups):
            raise AdamasError(f"{self.filters} filters cannot be shared equally by {self.groups} groups.")
        _window(self, self.rank)
        padding_of(self.padding, causal=self.rank == 1)
        activations.resolve(self.activation)
        initializer(self.kernel_initializer)
        initializer(self.bias_initializer)

    def _correlate(self, images: Value, scope: Scope) -> Value:
        window = padded(_window(self, self.rank), self.padding.lower(), images)
        if images.shape[3] % self.groups:
            raise AdamasError(f"{images.shape[3]} channels cannot be shared equally by {self.groups} groups.")
        shape = (*window.size, images.shape[3] // self.groups, self.filters)
        kernel = scope.weight("kernel", shape[2 - self.rank :], self.kernel_initializer)
        return windows.conv(images, ops.reshape(kernel, shape), window)


@final
@strict
@dataclass(frozen=True, eq=False)
class Conv2D(_Conv):
    """`activation(correlate(x, kernel) + bias)`. The kernel is (height, width, channels/groups, filters)."""

    rank = 2

    def build(self, x: Value, scope: Scope) -> Value:
        return _finish(self, self._correlate(x, scope), scope)


@final
@strict
@dataclass(frozen=True, eq=False)
class Conv1D(_Conv):
    """The same along time. With "causal" padding, no step of the result depends on a later one."""

    rank = 1
    _applies_mask = True

    def build(self, x: Value, scope: Scope) -> Value:
        if scope.mask is not None:
            x = filled(x, scope.mask)
        y = along_time(
            x, _window(self, 1), self.padding.lower(), scope, lambda line, _: self._correlate(line, scope)
        )
        return _finish(self, y if scope.mask is None else Masked(y, {1: scope.mask}).node(), scope)


@final
@strict
@dataclass(frozen=True, eq=False)
class DepthwiseConv2D(Layer):
    """Each channel on its own. The kernel is (height, width, channels, depth_multiplier)."""

    kernel_size: OneOrTwo
    strides: OneOrTwo = 1
    padding: str = "valid"
    depth_multiplier: int = 1
    _: KW_ONLY
    dilation_rate: OneOrTwo = 1
    activation: activations.Choice = None
    use_bias: bool = True
    depthwise_initializer: Start = "glorot_uniform"
    bias_initializer: Start = "zeros"

    def _check(self) -> None:
        whole("depth_multiplier", self.depth_multiplier)
        _window(self, 2)
        padding_of(self.padding)
        activations.resolve(self.activation)
        initializer(self.depthwise_initializer)
        initializer(self.bias_initializer)

    def build(self, x: Value, scope: Scope) -> Value:
        window = padded(_window(self, 2), self.padding.lower(), x)
        shape = (*window.size, x.shape[3], self.depth_multiplier)
        kernel = ops.reshape(scope.weight("kernel", shape, self.depthwise_initializer), (*window.size, 1, -1))
        return _finish(self, windows.conv(x, kernel, window), scope)


def _two(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Sequence) else [given, given]


def _check_widths(pairs: list[list[Any]], count: int, given: object, forms: str) -> None:
    if len(pairs) != count or not all(len(p) == 2 and whole_numbers(p) and min(p) >= 0 for p in pairs):
        raise AdamasError(f"padding must be {forms}, in whole numbers of at least 0, but is {given!r}.")


@final
@strict
@dataclass(frozen=True, eq=False)
class ZeroPadding1D(Layer):
    """Steps of zeros before and after a sequence."""

    padding: OneOrTwo = 1

    def _check(self) -> None:
        _check_widths([_two(self.padding)], 1, self.padding, "one number or (before, after)")

    def build(self, x: Value, scope: Scope) -> Value:
        check_sequence(x)
        return ops.pad(x, [(0, 0), _two(self.padding), (0, 0)])


@final
@strict
@dataclass(frozen=True, eq=False)
class ZeroPadding2D(Layer):
    """Zeros round an image."""

    padding: OneOrTwo | Sequence[Sequence[int]] = (1, 1)

    def _widths(self) -> list[list[int]]:
        return [_two(each) for each in _two(self.padding)]

    def _check(self) -> None:
        _check_widths(
            self._widths(), 2, self.padding, "one number, (height, width) or ((top, bottom), (left, right))"
        )

    def build(self, x: Value, scope: Scope) -> Value:
        image_size(x)
        return ops.pad(x, [(0, 0), *self._widths(), (0, 0)])
