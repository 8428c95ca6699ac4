"""Convolutions and pools. Unlike Adamas's own, Keras's take no notice of a mask."""

from adamas.formats.keras.activations import activation
from adamas.formats.keras.calls import Call, Kind, Masks, Step, built, like
from adamas.formats.keras.options import Options
from adamas.formats.keras.shaping import joined, spread
from adamas.graph import ops, views, windows
from adamas.graph.value import Value
from adamas.graph.windows import Window
from adamas.nn.layers import pooling
from adamas.nn.layers.convolution import Conv1D, Conv2D
from adamas.nn.layers.sliding import check_sequence, lengths, padded, padding_of


def _conv(options: Options) -> Step:
    given = options.given(
        "filters", "kernel_size", "strides", "padding", "dilation_rate", "groups", "use_bias"
    )
    return built((Conv1D if options.kind == "Conv1D" else Conv2D)(activation=activation(options), **given))


class _Convolution:
    """What the kinds that Adamas has no layer for share."""

    def __init__(self, options: Options) -> None:
        self.rank = 1 if "1D" in options.kind else 2
        self.activation, self.use_bias = activation(options), options("use_bias", True)
        self.padding = padding_of(options("padding", "valid"), causal=options.kind == "SeparableConv1D")
        size, strides, dilation = (
            lengths(name, options(name, 1), self.rank) for name in ("kernel_size", "strides", "dilation_rate")
        )
        self.window = Window(size, strides, dilation)

    def __call__(self, call: Call) -> Value:
        (check_sequence if self.rank == 1 else windows.image_size)(call.x)
        y = self.slide(call.x[:, None] if self.rank == 1 else call.x, call)
        y = ops.reshape(y, (-1, *y.shape[3 - self.rank :]))
        return self.activation(y + call.weight("bias", y.shape[-1:]) if self.use_bias else y)

    def kernel(self, call: Call, name: str, *shape: int) -> Value:
        return ops.reshape(call.weight(name, shape[2 - self.rank :]), shape)

    def slide(self, images: Value, call: Call) -> Value:
        raise NotImplementedError


class _Depthwise(_Convolution):
    """A separable one goes on to mix the channels."""

    def __init__(self, options: Options) -> None:
        self.multiplier = options("depth_multiplier", 1)
        self.filters = options("filters") if options.kind.startswith("Separable") else None
        super().__init__(options)

    def slide(self, images: Value, call: Call) -> Value:
        size, name = self.window.size, "depthwise_kernel" if self.filters else "kernel"
        kernel = ops.reshape(self.kernel(call, name, *size, images.shape[3], self.multiplier), (*size, 1, -1))
        y = windows.conv(images, kernel, padded(self.window, self.padding, images))
        if not self.filters:
            return y
        return windows.conv(
            y, self.kernel(call, "pointwise_kernel", 1, 1, y.shape[3], self.filters), Window((1, 1))
        )


class _Transposed(_Convolution):
    """A plain convolution, by the mirrored kernel, of the image with zeros between its pixels."""

    def __init__(self, options: Options) -> None:
        self.filters = options("filters")
        super().__init__(options)
        if self.window.dilation != (1, 1):
            options.refuse("dilation_rate", self.window.dilation[2 - self.rank :])

    def slide(self, images: Value, call: Call) -> Value:
        size, before, after = self.window.size, [], []
        kernel = self.kernel(call, "kernel", *size, self.filters, images.shape[3])
        for axis, stride in enumerate(self.window.strides):
            if stride > 1:
                wide, places = spread(images, axis + 2, stride)
                images = joined(ops.where(places < 1, wide, 0), axis + 1)
            overhang = max(size[axis] - stride, 0)
            cropped = overhang // 2 if self.padding == "same" else 0
            before.append(size[axis] - 1 - cropped)
            after.append(cropped if self.padding == "same" else overhang)
            kernel = views.flip(kernel, axis)
        window = Window(size, before=(before[0], before[1]), after=(after[0], after[1]))
        return windows.conv(images, ops.transpose(kernel, (0, 1, 3, 2)), window)


def _pools(rank: int) -> dict[str, Kind]:
    names = [f"{how}Pooling{rank}D" for how in ("Max", "Average")]
    local = {name: Kind(like(getattr(pooling, name), "pool_size", "strides", "padding")) for name in names}
    return local | {
        f"Global{name}": Kind(like(getattr(pooling, f"Global{name}"), "keepdims")) for name in names
    }


KINDS = {
    **dict.fromkeys(("Conv1D", "Conv2D"), Kind(_conv)),
    **dict.fromkeys(("Conv1DTranspose", "Conv2DTranspose"), Kind(_Transposed)),
    **{f"{name}Conv{rank}D": Kind(_Depthwise) for name in ("Depthwise", "Separable") for rank in (1, 2)},
    **_pools(1),
    **_pools(2),
    "GlobalAveragePooling1D": Kind(like(pooling.GlobalAveragePooling1D, "keepdims"), Masks.SEEN),
}
