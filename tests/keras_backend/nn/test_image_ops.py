import numpy as np
import pytest

from adamas import keras

FIRST = {"data_format": "channels_first"}
RANDOM = np.random.default_rng(0)
COLOURS = RANDOM.random((2, 4, 5, 3), "float32")
BYTES = RANDOM.integers(0, 256, (5, 6, 3), "uint8")
TRANSFORMS = np.array(
    [[0.93, 0.31, -1.27, -0.42, 1.17, 2.33, 0, 0], [1.4, 0.03, 3.111, 0.2, 0.7, -4.35, 0, 0]], "float32"
)
CORNERS = np.array([[0.1, 0.2], [4, 0.3], [0.4, 3], [4.2, 3.1]], "float32")
PLACES = RANDOM.uniform(-6, 9, (3, 2, 8)).astype("float32")


def case(name, *operands, **settings):
    return pytest.param(name, operands, settings, id=name)


CASES = [
    case("rgb_to_grayscale", (3, 4, 5), **FIRST),
    case("rgb_to_hsv", COLOURS),
    case("hsv_to_rgb", COLOURS),
    case("resize", (2, 9, 4, 2), size=(4, 7), antialias=True),
    case("resize", (2, 9, 6), size=(4, 7), interpolation="bicubic", crop_to_aspect_ratio=True, **FIRST),
    case(
        "resize", (1, 4, 9, 1), size=(5, 5), interpolation="lanczos3", pad_to_aspect_ratio=True, fill_value=2
    ),
    case("resize", BYTES, size=(7, 4), interpolation="nearest"),
    case("affine_transform", COLOURS, TRANSFORMS, fill_value=0.5, gradients=False),
    case("affine_transform", (2, 3, 5, 4), TRANSFORMS.astype(float), fill_mode="reflect", **FIRST),
    case(
        "perspective_transform", COLOURS[0], CORNERS, CORNERS * np.float32(1.13) ** CORNERS - 0.3, atol=1e-4
    ),
    case("map_coordinates", (3, 4, 2), PLACES, 1, "mirror"),
    case("map_coordinates", BYTES, PLACES, 1, "wrap", gradients=False),
    case("map_coordinates", (4,), np.array([[-0.5, 0.5, 1.5, 2.5, 3.5]]), 0, fill_value=7),
    case("gaussian_blur", (2, 5, 6, 2), [3, 4], np.array([0.7, 2], "float32")),
    case("sobel_edges", (1, 2, 4, 5), **FIRST),
    case(
        "scale_and_translate", (5, 6), [8, 4], np.float32([1.3, 0.6]), np.float32([0.4, -1]), [0, 1], "cubic"
    ),
    case("scale_and_translate", (2, 7), [2, 9], [1.5], [2.1], [1], "lanczos3", antialias=False),
]


@pytest.mark.parametrize(("name", "operands", "settings"), CASES)
def test_values_and_gradients_match_jax(agrees_with_jax, name, operands, settings):
    agrees_with_jax(f"image.{name}", *operands, **settings)


def test_an_elastic_transform_moves_pixels_by_blurred_noise():
    grid = np.broadcast_to(np.indices((40, 40), "float32").transpose(1, 2, 0), (20, 40, 40, 2))
    moved = keras.ops.image.elastic_transform(grid, alpha=3.0, sigma=2.0, seed=0)
    shifts = (np.array(moved) - grid)[:, 8:-8, 8:-8]
    # Blurring white noise leaves 1 / (2 * sqrt(pi) * sigma) of it, and the noise is scaled by sigma.
    assert shifts.std() == pytest.approx(3 / (2 * np.pi**0.5), rel=0.1)
    assert np.corrcoef(shifts[:, 1:].ravel(), shifts[:, :-1].ravel())[0, 1] > 0.9
    assert abs(np.corrcoef(shifts.reshape(-1, 2).T)[0, 1]) < 0.2
