"""Tensors on the stand-in driver."""

import pytest

pytestmark = pytest.mark.slow


def test_every_kind_of_eager_kernel_is_right(on_standin):
    on_standin("""
        from tests.support.anywhere import check_tensors
        check_tensors("cuda")
    """)


def test_dlpack_shares_memory_and_keeps_it_alive(on_standin):
    on_standin("""
        import gc

        class Foreign:
            def __init__(self, tensor):
                self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__

        before = ad.tensor(0, "cuda").item() + gpu.live()["memory"]
        a = np.arange(12, dtype="f").reshape(3, 4)
        x = ad.tensor(a, "cuda")
        assert x.__dlpack_device__() == (2, 0)
        with pytest.raises((BufferError, RuntimeError), match="device"):
            np.from_dlpack(x)
        shared = ad.tensor(Foreign(x[1:, ::-1].T), copy=False)
        shared += x[:2].T  # They overlap, which only their addresses show.
        a[1:, ::-1] += a[:2].copy()
        np.testing.assert_array_equal(x, a)
        del x
        gc.collect()
        np.testing.assert_array_equal(ad.jit(lambda v: v + 1)(shared), a[1:, ::-1].T + 1)
        del shared
        gc.collect()
        ad.tensor(0, "cuda").item()
        assert gpu.live()["memory"] - before <= 4, "all but what the compiled function holds"
    """)
