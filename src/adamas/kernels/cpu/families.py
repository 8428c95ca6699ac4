"""The generator of each op that a CPU has a kernel for."""

from collections.abc import Callable

from adamas.compiler.plan import Kernel
from adamas.kernels import grouped, indexing, maps, pooling, resample, sorting
from adamas.kernels.cpu import matmul, reduce, scatter, small_products, stacked, tiles
from adamas.kernels.cpu.attention.backward import backward as attention_backward
from adamas.kernels.cpu.attention.forward import forward as attention_forward
from adamas.kernels.cpu.chip import Chip
from adamas.kernels.cpu.convolution import direct, pooled, winograd
from adamas.kernels.cpu.elementwise import elementwise
from adamas.kernels.cpu.frame import CpuFrame

_GENERATORS: dict[str, Callable[[CpuFrame], None]] = {
    "scatter_add": scatter.scatter_add,
    "sum": reduce.reduce,
    "max": reduce.reduce,
    "pack": tiles.pack,
    "matmul": matmul.matmul,
    "outer_sum": matmul.outer_sum,
    "batched_matmul": stacked.batched_matmul,
    "small_matmul": small_products.small_matmul,
    "small_outer_sum": small_products.small_outer_sum,
    "direct_conv": direct.forward,
    "direct_input_grad": direct.input_grad,
    "direct_kernel_grad": direct.kernel_grad,
    "pooled_input_grad": pooled.input_grad,
    "pooled_kernel_grad": pooled.kernel_grad,
    "winograd_conv": winograd.forward,
    "winograd_input_grad": winograd.input_grad,
    "winograd_kernel_grad": winograd.kernel_grad,
    "winograd_transform": winograd.transform_kernel,
    "attention_forward": attention_forward,
    "attention_backward": attention_backward,
    **grouped.GENERATORS,
    **indexing.GENERATORS,
    **maps.GENERATORS,
    **pooling.GENERATORS,
    **resample.GENERATORS,
    **sorting.GENERATORS,
}


def generate(kernel: Kernel, chip: Chip) -> CpuFrame:
    """Return the statements of `kernel` for this chip."""
    f = CpuFrame(kernel, chip)
    f.fused.prefetches = True
    generator = elementwise if kernel.anchor is None else _GENERATORS[kernel.anchor.op]
    generator(f)
    return f
