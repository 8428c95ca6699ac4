import os
import struct
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image, ImageOps
from PIL.PngImagePlugin import PngInfo

import adamas as ad
from adamas.data.images import workers
from adamas.data.images.decoding import decode, probe

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(image, name="a.png", **options):
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(name, **options)
    return name


def one(path, size, channels=3, resize="crop", scale="nominal"):
    pixels, failures = decode([path], size, channels, resize, scale)
    assert failures == {}
    return pixels[0].astype(int)


def smooth(height, width):
    coarse = np.random.default_rng(0).integers(0, 256, (5, 6, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def shades(count):
    return [saved(Image.new("L", (4, 4), shade), f"{shade}.png") for shade in range(count)]


def test_rows_keep_their_order_when_several_threads_decode_at_once():
    paths = shades(200)
    orders = [np.random.default_rng(seed).permutation(200) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda order: decode([paths[row] for row in order], (2, 3), 1)[0], orders)
    for order, pixels in zip(orders, results, strict=True):
        assert (pixels.shape, pixels.dtype) == ((200, 2, 3, 1), np.uint8)
        assert (pixels == order[:, None, None, None]).all()
    assert decode([], (2, 3))[0].shape == (0, 2, 3, 3)


@pytest.mark.parametrize("suffix", ["png", "bmp", "tif", "ppm", "webp"])
def test_lossless_files_give_their_pixels_whatever_they_are_called(suffix, tmp_path):
    image = smooth(7, 9)
    (tmp_path / saved(image, f"a.{suffix}", lossless=True)).rename("b.jpg")
    assert (one("b.jpg", (7, 9)) == np.array(image)).all()
    assert (one("b.jpg", (7, 9), 1)[..., 0] == np.array(image.convert("L"))).all()


@pytest.mark.parametrize(
    ("mode", "colour", "name", "options", "expected"),
    [
        ("L", 77, "a.jpg", {}, (77, 77, 77)),
        ("L", 77, "a.png", {"transparency": 77}, (255, 255, 255)),
        ("1", 1, "a.png", {}, (255, 255, 255)),
        ("P", (9, 99, 199), "a.gif", {}, (9, 99, 199)),
        ("P", (9, 99, 199), "a.png", {"transparency": 0}, (255, 255, 255)),
        ("RGBA", (0, 0, 255, 128), "a.png", {}, (127, 127, 255)),
        ("LA", (0, 0), "a.png", {}, (255, 255, 255)),
        ("CMYK", (255, 0, 0, 0), "a.jpg", {}, (0, 255, 255)),
        ("I;16", 100 * 257, "a.png", {}, (100, 100, 100)),
        ("I;16", 100 * 257, "a.pgm", {}, (100, 100, 100)),
        ("I;16B", 100 * 257, "a.tif", {}, (100, 100, 100)),
        ("F", 0.4, "a.tif", {}, (102, 102, 102)),
    ],
)
def test_every_kind_of_pixel_becomes_rgb_or_grey(mode, colour, name, options, expected):
    path = saved(Image.new(mode, (16, 16), colour), name, **options)
    assert abs(one(path, (5, 5)) - expected).max() <= 1
    assert abs(one(path, (5, 5), 1) - np.dot(expected, (0.299, 0.587, 0.114))).max() <= 1.5


def test_per_file_scales_floats_and_wide_integers_by_their_own_range():
    floats = np.array([[-100, 0, 400, np.nan, np.inf]], np.float32)
    assert one(saved(floats, "a.tif"), (1, 5), 1, scale="per_file").ravel().tolist() == [0, 51, 255, 0, 255]
    integers = np.array([[0, 200_000, 1_000_000]], np.int32)
    assert one(saved(integers, "a.tif"), (1, 3), 1, scale="per_file").ravel().tolist() == [0, 51, 255]


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_image_is_turned_upright(suffix, orientation):
    image = smooth(48, 80)
    exif = image.getexif()
    exif[0x0112] = orientation
    path = saved(image, f"a.{suffix}", exif=exif.tobytes(), lossless=True)
    upright = np.array(ImageOps.exif_transpose(image))
    assert probe([path]) == (upright.shape[:2], False)
    assert abs(one(path, upright.shape[:2]) - upright).mean() < 6


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_a_plain_png_reads_as_it_does_with_a_comment_in_it(mode):
    image, comment = smooth(21, 13).convert(mode), PngInfo()
    comment.add_text("Comment", "sends the file through Pillow's parser")
    paths = [saved(image, dpi=(72, 72)), saved(image, "b.png", pnginfo=comment)]
    for size in ((21, 13), (8, 8)):
        assert (one(paths[0], size) == one(paths[1], size)).all()
    assert probe(paths[:1]) == probe(paths[1:]) == ((21, 13), mode == "L")


def test_an_animation_gives_its_first_frame():
    first, second = (Image.new("RGB", (4, 4), colour) for colour in ("red", "blue"))
    assert (one(saved(first, "a.gif", save_all=True, append_images=[second]), (4, 4)) == (255, 0, 0)).all()


def test_crop_keeps_the_middle_pad_adds_black_and_stretch_keeps_all():
    path = saved(np.tile(np.array([10, 10, 200, 200, 200, 200, 10, 10], np.uint8), (4, 1)))
    assert (one(path, (4, 4), 1, "crop") == 200).all()
    assert one(path, (8, 8), 1, "pad")[:, 3, 0].tolist() == [0, 0, 200, 200, 200, 200, 0, 0]
    assert (one(path, (8, 8), 1, "stretch")[..., 0] == [10, 10, 200, 200, 200, 200, 10, 10]).all()


@pytest.mark.parametrize("resize", ["crop", "stretch", "pad"])
def test_a_large_jpeg_shrunk_as_it_is_decoded_looks_the_same(resize):
    with Image.open(saved(smooth(603, 805), "a.jpg")) as whole:
        saved(whole)
    assert abs(one("a.jpg", (32, 32), 3, resize) - one("a.png", (32, 32), 3, resize)).mean() < 1.5


def test_each_bad_file_is_named_with_its_cause_and_the_others_are_read(tmp_path):
    png, jpeg = ((tmp_path / saved(smooth(64, 64), name)).read_bytes() for name in ("a.png", "a.jpg"))
    header = b"IHDR" + struct.pack(">II", 10_000, 9_000) + png[24:29]
    bad = {
        "cut.png": (png[: len(png) // 2], "cut short"),
        "cut.jpg": (jpeg[: len(jpeg) * 3 // 4], "cut short"),
        "stub.jpg": (jpeg[:10], "cut short"),
        "empty.png": (b"", "is empty"),
        "page.jpg": (b"<html>404</html>", "not a JPEG, PNG"),
        "drawing.png": (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not a JPEG, PNG"),
        "huge.png": (png[:12] + header + zlib.crc32(header).to_bytes(4) + png[33:], "limit is 80,000,000"),
    }
    for name, (content, _) in bad.items():
        (tmp_path / name).write_bytes(content)
    causes = {name: cause for name, (_, cause) in bad.items()} | {"gone.png": "no such", ".": "plain file"}
    pixels, failures = decode([*causes, "a.png"], (8, 8))
    assert list(failures) == list(range(len(causes)))
    for (name, cause), failure in zip(causes.items(), failures.values(), strict=True):
        assert failure.startswith(f"Cannot read the image {name}: ")
        assert cause in failure
    assert not pixels[:-1].any()
    assert pixels[-1].any()


def test_probe_gives_the_usual_size_and_passes_over_bad_files():
    grey = [*shades(3), saved(Image.new("L", (90, 70)), "large.gif"), "gone.png"]
    assert probe(grey) == ((4, 4), True)
    assert probe(grey * 500 + [saved(smooth(4, 4))]) == ((4, 4), False)
    with pytest.raises(ad.AdamasError, match=r"gone\.png: no such"):
        probe(["gone.png"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((["a.png"], (4, 4), 4), "channels is 4"),
        ((["a.png", None], (4, 4)), "row 1"),
        ((["a.png"], (10**7, 10**7)), "GiB"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(ad.AdamasError, match=message):
        decode(*arguments)


@pytest.mark.parametrize(
    ("options", "message"), [({"size": (0, 4)}, "at least 1"), ({"resize": "fit"}, "'fit'")]
)
def test_the_step_refuses_a_bad_size_or_way_to_resize(options, message):
    with pytest.raises(ad.AdamasError, match=message):
        ad.data.LoadImages(**{"size": 4} | options)


@pytest.mark.slow
def test_workers_that_were_killed_are_replaced_and_no_file_is_blamed():
    paths = shades(40)
    before = decode(paths, (4, 4))[0]
    for worker in workers._idle:
        worker.process.kill()
    pixels, failures = decode(paths, (4, 4))
    assert failures == {}
    assert (pixels == before).all()


def test_a_frozen_program_decodes_without_starting_itself_again(monkeypatch):
    workers._stop_all()
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    assert decode(shades(20), (1, 1), 1)[0].ravel().tolist() == list(range(20))
    assert not workers._idle


@pytest.mark.slow
def test_a_decoding_process_reads_an_eight_bit_image_without_numpy():
    code = (
        "import sys; from adamas.data.images import pixels;"
        "assert pixels.read_pixels('a.png', (1, 1), 1, 'crop', 'nominal') == bytes([77]);"
        "assert not {'numpy', 'polars'} & set(sys.modules)"
    )
    saved(Image.new("L", (2, 2), 77))
    subprocess.run([sys.executable, "-c", code], check=True)


SCRIPT = """
import os, signal, sys, threading
from adamas.data.images.decoding import decode
paths = [f"{shade}.png" for shade in range(40)]
def is_right():
    return decode(paths * 9, (1, 1), 1)[0].ravel().tolist() == list(range(40)) * 9
print("started", is_right(), flush=True)
child = os.fork()
right = is_right()
if child == 0:
    sys.exit(not right)
print("forked", right, os.waitpid(child, 0)[1])
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(0.3, os.killpg, (0, signal.SIGINT)).start()
try:
    while True:
        decode(paths * 500, (1, 1), 1)
except KeyboardInterrupt:
    print("interrupted", is_right())
"""


@posix_only
@pytest.mark.slow
def test_a_script_with_no_main_guard_can_fork_and_be_interrupted(tmp_path):
    shades(40)
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "-W", "error::ResourceWarning", "script.py"]
    done = subprocess.run(command, capture_output=True, text=True, start_new_session=True, timeout=120)
    assert done.stdout.splitlines() == ["started True", "forked True 0", "interrupted True"]
    assert (done.returncode, done.stderr) == (0, "")
