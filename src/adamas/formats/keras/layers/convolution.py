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
from adamas.nn.layers.windows import check_sequence, height_and_width, padded_window, padding_mode


def _conv(config: LayerConfig) -> LayerFunction:
    settings = config.take_present(
        "filters", "kernel_size", "strides", "padding", "dilation_rate", "groups", "use_bias"
    )
    return as_function(
        (Conv1D if config.class_name == "Conv1D" else Conv2D)(activation=take_activation(config), **settings)
    )


class _Convolution:
    """The base of the convolutions that Adamas has no layer for.

    It treats a sequence as an image of height 1.
    """

    def __init__(self, config: LayerConfig) -> None:
        self.rank = 1 if "1D" in config.class_name else 2
        self.activation = take_activation(config)
        self.use_bias = config.take("use_bias", True)
        self.padding = padding_mode(
            config.take("padding", "valid"), allow_causal=config.class_name == "SeparableConv1D"
        )
        size, strides, dilation = (
            height_and_width(name, config.take(name, 1), self.rank)
            for name in ("kernel_size", "strides", "dilation_rate")
        )
        self.window = Window(size, strides, dilation)

    def __call__(self, call: KerasCall) -> Value:
        if self.rank == 1:
            check_sequence(call.x)
            y = self.correlate(call.x[:, None], call)
        else:
            windows.image_size(call.x)
            y = self.correlate(call.x, call)
        y = ops.reshape(y, (-1, *y.shape[3 - self.rank :]))
        return self.activation(y + call.weight("bias", y.shape[-1:]) if self.use_bias else y)

    def kernel(self, call: KerasCall, name: str, *shape: int) -> Value:
        """Declare a kernel in Keras's layout, which lacks the height in 1-D, and return it with this 2-D
        shape.
        """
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
        return windows.conv(
            y, self.kernel(call, "pointwise_kernel", 1, 1, y.shape[3], self.filters), Window((1, 1))
        )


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


def _pools(rank: int) -> dict[str, Converter]:
    names = [f"{reduction}Pooling{rank}D" for reduction in ("Max", "Average")]
    local = {
        name: Converter(same_as(getattr(pooling, name), "pool_size", "strides", "padding")) for name in names
    }
    return local | {
        f"Global{name}": Converter(same_as(getattr(pooling, f"Global{name}"), "keepdims")) for name in names
    }


CONVERTERS = {
    **dict.fromkeys(("Conv1D", "Conv2D"), Converter(_conv)),
    **dict.fromkeys(("Conv1DTranspose", "Conv2DTranspose"), Converter(_Transposed)),
    **{f"{name}Conv{rank}D": Converter(_Depthwise) for name in ("Depthwise", "Separable") for rank in (1, 2)},
    **_pools(1),
    **_pools(2),
    "GlobalAveragePooling1D": Converter(
        same_as(pooling.GlobalAveragePooling1D, "keepdims"), MaskHandling.USES
    ),
}
