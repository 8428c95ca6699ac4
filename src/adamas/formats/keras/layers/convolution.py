"""Converters for convolutions and pools. Unlike Adamas's own, Keras's ignore masks."""

from adamas.formats.keras.calls import Converter, KerasCall, LayerFunction, MaskHandling, as_function, same_as
from adamas.formats.keras.layer_config import LayerConfig
from adamas.formats.keras.layers.activations import take_activation
from adamas.formats.keras.layers.reshaping import merge_with_next_axis, with_new_axis
from adamas.graph import ops, views, windows
from adamas.graph.value import Value
from adamas.graph.windows import Window
from adamas.nn.layers import pooling
from adamas.nn.layers.convolution import Conv1D, Conv2D
from adamas.nn.layers.windows import check_rank, conv_window, padded_window, padding_mode

_WINDOW_SETTINGS = ("kernel_size", "strides", "dilation_rate")


def _conv(config: LayerConfig) -> LayerFunction:
    layer_class = Conv1D if config.class_name == "Conv1D" else Conv2D
    settings = config.take_present("filters", *_WINDOW_SETTINGS, "padding", "groups", "use_bias")
    return as_function(layer_class(activation=take_activation(config), **settings))


class _Convolution:
    """The base of the convolutions that Adamas has no layer for.

    It treats a sequence as an image of height 1.
    """

    def __init__(self, config: LayerConfig) -> None:
        self.rank = 1 if "1D" in config.class_name else 2
        self.activation = take_activation(config)
        self.use_bias = config.take("use_bias", True)
        allow_causal = config.class_name == "SeparableConv1D"
        self.padding = padding_mode(config.take("padding", "valid"), allow_causal=allow_causal)
        self.window = conv_window(self.rank, *(config.take(name, 1) for name in _WINDOW_SETTINGS))

    def __call__(self, call: KerasCall) -> Value:
        check_rank(call.x, self.rank)
        y = self.correlate(call.x[:, None] if self.rank == 1 else call.x, call)
        y = ops.reshape(y, (-1, *y.shape[3 - self.rank :]))
        return self.activation(y + call.weight("bias", y.shape[-1:]) if self.use_bias else y)

    def kernel(self, call: KerasCall, name: str, *shape: int) -> Value:
        """Declare a kernel, which in 1-D lacks the height, and return it with this 2-D shape."""
        return ops.reshape(call.weight(name, shape[2 - self.rank :]), shape)

    def correlate(self, images: Value, call: KerasCall) -> Value:
        raise NotImplementedError


class _Depthwise(_Convolution):
    """A depthwise convolution, followed by a pointwise one if the layer is separable."""

    def __init__(self, config: LayerConfig) -> None:
        self.multiplier = config.take("depth_multiplier", 1)
        self.filters = config.take("filters") if config.class_name.startswith("Separable") else None
        super().__init__(config)

    def correlate(self, images: Value, call: KerasCall) -> Value:
        size = self.window.size
        name = "depthwise_kernel" if self.filters else "kernel"
        kernel = ops.reshape(self.kernel(call, name, *size, images.shape[3], self.multiplier), (*size, 1, -1))
        y = windows.conv(images, kernel, padded_window(self.window, self.padding, images))
        if not self.filters:
            return y
        pointwise = self.kernel(call, "pointwise_kernel", 1, 1, y.shape[3], self.filters)
        return windows.conv(y, pointwise, Window((1, 1)))


class _Transposed(_Convolution):
    """A transposed convolution, as a plain one with a mirrored kernel and zeros between the pixels."""

    def __init__(self, config: LayerConfig) -> None:
        self.filters = config.take("filters")
        super().__init__(config)
        if self.window.dilation != (1, 1):
            config.refuse("dilation_rate", self.window.dilation[2 - self.rank :])

    def correlate(self, images: Value, call: KerasCall) -> Value:
        size = self.window.size
        before, after = [], []
        kernel = self.kernel(call, "kernel", *size, self.filters, images.shape[3])
        for axis, stride in enumerate(self.window.strides):
            if stride > 1:
                expanded, indices = with_new_axis(images, axis + 2, stride)
                images = merge_with_next_axis(ops.where(indices < 1, expanded, 0), axis + 1)
            overhang = max(size[axis] - stride, 0)
            cropped = overhang // 2 if self.padding == "same" else 0
            before.append(size[axis] - 1 - cropped)
            after.append(cropped if self.padding == "same" else overhang)
            kernel = views.flip(kernel, axis)
        window = Window(size, before=(before[0], before[1]), after=(after[0], after[1]))
        return windows.conv(images, ops.transpose(kernel, (0, 1, 3, 2)), window)


def _pool(name: str, *settings: str, masks: MaskHandling = MaskHandling.IGNORES) -> Converter:
    return Converter(same_as(getattr(pooling, name), *settings), masks)


_POOLS = ("MaxPooling1D", "MaxPooling2D", "AveragePooling1D", "AveragePooling2D")


CONVERTERS = {
    **dict.fromkeys(("Conv1D", "Conv2D"), Converter(_conv)),
    **dict.fromkeys(("Conv1DTranspose", "Conv2DTranspose"), Converter(_Transposed)),
    **{f"{name}Conv{rank}D": Converter(_Depthwise) for name in ("Depthwise", "Separable") for rank in (1, 2)},
    **{name: _pool(name, "pool_size", "strides", "padding") for name in _POOLS},
    **{f"Global{name}": _pool(f"Global{name}", "keepdims") for name in _POOLS},
    "GlobalAveragePooling1D": _pool("GlobalAveragePooling1D", "keepdims", masks=MaskHandling.USES),
}
