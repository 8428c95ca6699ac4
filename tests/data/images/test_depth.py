"""Images of more than 8 bits a sample share one scale, which is learned in fitting and saved."""

import struct
import zlib
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from PIL import Image

import adamas as ad
from adamas import data

RELEASED = Path(__file__).parents[2] / "formats" / "released"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(name, values, dtype, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.array(values, dtype, ndmin=2)).save(name, **options)
    return name


def fitted(paths, size=(1, 2), channels=1, **options):
    return data.Pipeline([data.LoadImages(size, channels, **options)]).fit({"path": paths})


def pixels(pipeline, paths):
    return pipeline.transform({"path": paths}).collect()["image"].to_numpy().reshape(len(paths), -1)


@pytest.mark.parametrize(
    ("suffix", "dtype", "unit"),
    [
        ("png", np.uint16, 1),
        ("pgm", np.uint16, 1),
        ("tif", ">u2", 40),
        ("tif", np.int32, 10_000),
        ("tif", np.float32, 1e-9),
        ("tif", np.float32, 50),
    ],
)
def test_all_images_share_the_training_images_scale(suffix, dtype, unit):
    paths = [saved(f"{n}.{suffix}", [0, n * unit], dtype) for n in (1, 20, 100, 200)]
    fitted(paths[:3]).save("pipeline.json")
    pipeline = data.Pipeline.load("pipeline.json")
    expected = [[0, 2.55], [0, 51], [0, 255], [0, 255 * (1 + np.log(2))]]
    np.testing.assert_allclose(pixels(pipeline, paths), expected, rtol=1e-6)
    np.testing.assert_allclose(pixels(pipeline, paths[:1]), expected[:1], rtol=1e-6)


def test_an_offset_is_removed_and_padding_stays_black():
    paths = [saved("a.png", [30_000, 30_010], np.uint16), saved("b.png", [30_020, 30_050], np.uint16)]
    found = pixels(fitted(paths, (3, 2), resize="pad"), paths)
    np.testing.assert_allclose(found, [[0, 0, 0, 51, 0, 0], [0, 0, 102, 255, 0, 0]])


def test_a_hot_pixel_does_not_flatten_the_rest():
    counts = np.random.default_rng(0).integers(0, 101, (8, 32, 32))
    counts[:, 0, 0] = 65535
    paths = [saved(f"{n}.png", own, np.uint16) for n, own in enumerate(counts)]
    found = pixels(fitted(paths, 32), paths)
    np.testing.assert_allclose(found[:, 1:], 2.55 * counts.reshape(8, -1)[:, 1:], rtol=0.02)
    assert 255 < found.max() < 2000


def png(name, samples, colour_type):
    def chunk(kind, content):
        return (
            struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))
        )

    header = struct.pack(">IIBBBBB", len(samples), 1, 16, colour_type, 0, 0, 0)
    row = zlib.compress(b"\0" + np.array(samples, ">u2").tobytes())
    Path(name).write_bytes(
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", row) + chunk(b"IEND", b"")
    )
    return name


def tiff(name, samples, order, is_compressed):
    content = np.array(samples, f"{order}u2").tobytes()
    content = zlib.compress(content) if is_compressed else content
    tags = {256: len(samples), 257: 1, 258: 16, 259: 8 if is_compressed else 1, 262: 2, 273: 8, 277: 3}
    tags |= {278: 1, 279: len(content)}
    entries = b"".join(struct.pack(f"{order}HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 108)
    Path(name).write_bytes(
        start + content.ljust(100) + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)
    )
    return name


def test_sixteen_bit_colour_keeps_its_low_bytes():
    samples = [[0, 2, 100], [300, 510, 4]]
    Path("a.ppm").write_bytes(b"P6 2 1 65535\n" + np.array(samples, ">u2").tobytes())
    paths = ["a.ppm", png("rgb.png", samples, 2), png("rgba.png", [[*own, 65535] for own in samples], 6)]
    paths += [tiff(f"{n}.tif", samples, "<>"[n % 2], n > 1) for n in range(4)]
    np.testing.assert_allclose(
        pixels(fitted(paths, channels=3), paths), [[0, 1, 50, 150, 255, 2]] * 7, rtol=1e-6
    )
    grey = [png("alpha.png", [[102, 65535], [0, 0]], 4)]
    np.testing.assert_allclose(pixels(fitted(paths), grey), [[51, 255]])


def test_mixed_depths_agree_where_the_convention_is_clear():
    eight = saved("8.png", [0, 100], np.uint8)
    for deep in (saved("16.png", [0, 100 * 257], np.uint16), saved("f.tif", [0, 100 / 255], np.float32)):
        np.testing.assert_allclose(pixels(fitted([eight, deep]), [eight, deep]), [[0, 100]] * 2, rtol=1e-6)
        np.testing.assert_allclose(pixels(fitted([deep]), [eight, deep]), [[0, 255]] * 2, rtol=1e-6)
        found = pixels(fitted([eight]), [eight, deep])
        assert (found.dtype, found.tolist()) == (np.uint8, [[0, 100]] * 2)


def test_mixed_depths_with_no_common_scale_are_refused():
    both = eight, counts = [saved("8.png", [0, 100], np.uint8), saved("16.png", [0, 100], np.uint16)]
    with pytest.raises(ad.AdamasError, match=r"8.png has 8-bit values, but 16.png.*value_range"):
        fitted(both)
    np.testing.assert_allclose(pixels(fitted(both, value_range=(0, 255)), both), [[0, 100]] * 2)
    with pytest.raises(ad.AdamasError, match="from 0 to 100, and no scale was learned"):
        pixels(fitted([eight]), [counts])
    with pytest.raises(
        ad.AdamasError, match="it has 8 bits, but the training images had values from 0 to 100"
    ):
        pixels(fitted([counts]), [eight])


@pytest.mark.parametrize("given", [(1, 1), (0, float("inf")), 5, "each", (0, 1, 2)])
def test_a_bad_range_is_refused(given):
    with pytest.raises(ad.AdamasError, match="value_range"):
        data.LoadImages(2, value_range=given)


def test_a_pipeline_that_was_never_fitted_uses_the_nominal_scale():
    path = saved("a.png", [0, 100 * 257], np.uint16)
    assert pixels(data.Pipeline([data.LoadImages((1, 2), 1)]), [path]).tolist() == [[0, 100]]


def test_a_stored_pipeline_of_version_1_scales_each_file_as_it_did():
    paths = [saved("a.png", [0, 100, 200, 25700], np.uint16), saved("b.tif", [0, 1, 2, 5], np.float32)]
    pipeline = data.Pipeline.load(RELEASED / "images-pipeline.json")
    assert pixels(pipeline, paths).tolist() == [[0, 0, 1, 100], [0, 51, 102, 255]]


@pytest.mark.slow
def test_fit_learns_from_a_folder_of_faint_images():
    for count in range(0, 120, 4):
        saved(f"faint/{'dark' if count < 60 else 'light'}/{count}.png", [[count] * 2] * 2, np.uint16)
    layers = [ad.Rescaling(1 / 128, -1), ad.Flatten(), ad.Dense(2, "softmax")]
    model = ad.Sequential([ad.Input((2, 2, 1)), *layers], seed=0)
    model.fit("faint", optimizer=ad.Adam(0.1), epochs=30, verbose=False)
    model.save("model.safetensors")
    later = [saved(f"{count}.png", [[count] * 2] * 2, np.uint16) for count in (10, 100, 5000)]
    answers = pl.concat(ad.load("model.safetensors").predict_table(path) for path in later).collect()
    assert answers["prediction"].to_list() == ["dark", "light", "light"]
