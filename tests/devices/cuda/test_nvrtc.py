"""Kernels compile without spills: every kind for the oldest architecture, and a network for a recent one."""

import pytest

from adamas.compiler.plan import launches
from adamas.devices.cuda import compiler
from adamas.graph.walk import topological
from adamas.kernels.gpu.products import PRODUCTS
from adamas.kernels.gpu.source import LaunchSource
from adamas.kernels.gpu.tiles import TILES
from tests.devices.cuda import kernels
from tests.support.cases import CASES

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("nvrtc")]


def _plans_with_something_new():
    """Yield each case's plan if it has an op or a family of kernels that no earlier one has."""
    seen = set(PRODUCTS)  # Products are slow to compile, and the other samples are full of them.
    for case in CASES:
        if not case.name.startswith(("conv", "dense")):
            plan = kernels.case_plan(case)
            anchors = (launch.kernel.anchor for launch in launches(plan.step))
            ops = {value.op for value in (*topological(case.graph()), *anchors) if value is not None}
            if not ops <= seen:
                seen |= ops
                yield plan


def _sample(name):
    if name == "cases":
        plans = _plans_with_something_new()
        return kernels.transfers() + [each for plan in plans for each in kernels.of_plan(plan)]
    if name == "tiles":  # Each tile once, and the one with the most registers for every product.
        products = kernels.products()
        pairs = [*zip(products * len(TILES), TILES, strict=False), *((each, TILES[0]) for each in products)]
        return [kernels.tiled(*pair) for pair in pairs]
    if name == "tensors":
        return kernels.of_tensors(TILES[:1])
    return kernels.of_plan(kernels.training_plan(name))


@pytest.mark.parametrize(
    ("sample", "architecture"),
    [("cases", "sm_75"), ("tiles", "sm_75"), ("tensors", "sm_75"), ("mnist_cnn", "sm_90")],
)
def test_kernels_compile_without_spills(sample, architecture):
    assert [each for each in kernels.usage(_sample(sample), architecture) if each.spilled_bytes] == []


def test_a_kernel_that_spills_would_show():
    # Room for 1,024 threads leaves each 64 registers, and this holds 100 numbers across a barrier.
    text = """extern "C" __global__ __launch_bounds__(1024, 1) void hoard(volatile float* x) {
        float held[100];
        _Pragma("unroll") for (int i = 0; i < 100; i++) held[i] = x[threadIdx.x + i];
        __syncthreads();
        _Pragma("unroll") for (int i = 0; i < 100; i++) x[threadIdx.x + i] = held[99 - i];
    }"""
    (usage,) = kernels.usage([LaunchSource("hoard", text, 1, 1024)], "sm_75")
    assert usage.spilled_bytes > 0


def test_only_explicit_multiply_adds_are_fused_and_denormals_are_flushed():
    source = (
        'extern "C" __global__ void f(float* x) { x[0] = x[1] * x[2] + x[3]; x[4] = fmaf(x[5], x[6], x[7]); }'
    )
    ptx = compiler.cached_image(source, "compute_75")
    assert ptx.endswith(b"\0")
    assert (ptx.count(b"fma.rn.ftz.f32"), ptx.count(b"mul.rn.ftz.f32")) == (1, 1)


def test_images_are_cached_by_source_architecture_and_compiler(monkeypatch):
    built = []
    monkeypatch.setattr(compiler, "compile_source", lambda *given: (built.append(given) or b"image", ""))
    for source, architecture in [("a", "sm_75"), ("a", "sm_75"), ("b", "sm_75"), ("a", "sm_90")]:
        compiler.cached_image(source, architecture)
    monkeypatch.setattr(compiler, "version", lambda: (99, 0))
    compiler.cached_image("a", "sm_75")
    assert len(built) == 4
