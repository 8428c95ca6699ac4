import pytest

from tests.support.networks import cnn, images, same_weights


def test_a_profile_accounts_for_a_step_and_changes_nothing():
    model = cnn()
    profile = model.profile(*images(), batch_size=16, steps=2)
    (convolution,) = (kernel for kernel in profile.kernels if kernel.name.startswith("winograd_conv"))
    assert convolution.gflops * 1e9 * convolution.seconds == pytest.approx(2 * 16 * 8 * 9 * 32 * 9 * 32)
    assert all(kernel.share * profile.seconds == pytest.approx(kernel.seconds) for kernel in profile.kernels)
    assert 0 < sum(kernel.share for kernel in profile.kernels) <= 1
    assert str(profile).split()[:4] == ["kernel", "ms", "GFLOP/s", "share"]
    assert same_weights(model, cnn())


def test_without_targets_it_profiles_prediction():
    names = [kernel.name for kernel in cnn().profile(images(3)[0]).kernels]
    assert any("conv" in name for name in names)
    assert not any("_grad" in name for name in names)
