"""Layers that slide a window over images of shape (rows, height, width, channels)."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, final

from adamas.graph import windows
from adamas.graph.value import Value
from adamas.graph.windows import Window, image_size
from adamas.nn.activations import Activation, activate, resolve
from adamas.nn.arguments import one_of, pair, strict, whole
from adamas.nn.initializers import Start, initializer
from adamas.nn.layer import Layer, Scope

OneOrTwo = int | Sequence[int]


def _is_same(padding: str) -> bool:
    return one_of("padding", padding, {"valid": False, "same": True})


def _padded(window: Window, padding: str, x: Value) -> Window:
    image = image_size(x)
    return window.padded_same(image) if _is_same(padding) else window


@final
@strict
@dataclass(frozen=True, eq=False)
class Conv2D(Layer):
    """`activation(correlate(x, kernel) + bias)`. The kernel is (height, width, channels, filters)."""

    filters: int
    kernel_size: OneOrTwo
    strides: OneOrTwo = (1, 1)
    padding: str = "valid"
    _: KW_ONLY
    dilation_rate: OneOrTwo = (1, 1)
    activation: Activation = None
    use_bias: bool = True
    kernel_initializer: Start = "glorot_uniform"
    bias_initializer: Start = "zeros"

    def _window(self) -> Window:
        return Window(
            *(pair(name, getattr(self, name)) for name in ("kernel_size", "strides", "dilation_rate"))
        )

    def _check(self) -> None:
        whole("filters", self.filters)
        self._window()
        _is_same(self.padding)
        resolve(self.activation)
        initializer(self.kernel_initializer)
        initializer(self.bias_initializer)

    def build(self, x: Value, scope: Scope) -> Value:
        window = _padded(self._window(), self.padding, x)
        kernel = scope.weight("kernel", (*window.size, x.shape[3], self.filters), self.kernel_initializer)
        y = windows.conv(x, kernel, window)
        if self.use_bias:
            y = y + scope.weight("bias", (self.filters,), self.bias_initializer)
        return activate(y, self.activation)


@dataclass(frozen=True, eq=False)
class _Pooling(Layer):
    op: ClassVar[str]

    pool_size: OneOrTwo = (2, 2)
    strides: OneOrTwo | None = None
    padding: str = "valid"

    def _window(self) -> Window:
        size = pair("pool_size", self.pool_size)
        return Window(size, size if self.strides is None else pair("strides", self.strides))

    def _check(self) -> None:
        self._window()
        _is_same(self.padding)

    def build(self, x: Value, scope: Scope) -> Value:
        return windows.pool(self.op, x, _padded(self._window(), self.padding, x))


@final
@strict
@dataclass(frozen=True, eq=False)
class MaxPooling2D(_Pooling):
    """The largest value in each window. Of equal values, the first takes the whole gradient."""

    op = "max_pool"


@final
@strict
@dataclass(frozen=True, eq=False)
class AveragePooling2D(_Pooling):
    """The mean of each window, not counting padding."""

    op = "average_pool"
