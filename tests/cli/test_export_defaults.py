"""What `adamas train` makes by default answers the same in ONNX and in C."""

import json

import numpy as np
import polars as pl
import pytest
from PIL import Image

import adamas as ad
from tests.conftest import missing
from tests.support.c_programs import Program, difference

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::adamas.DataWarning")]


@pytest.fixture
def export(adamas):
    """Writes m.c and m.onnx from m.safetensors, and opens the second."""
    try:
        import onnxruntime
    except ImportError:
        missing("onnxruntime is not installed")

    def both():
        for out in ("m.c", "m.onnx"):
            assert (run := adamas("export", "m.safetensors", out)).code == 0, run.err
        return onnxruntime.InferenceSession("m.onnx")

    return both


@pytest.mark.parametrize("target", ["kind", "price"])
def test_numbers_flags_and_categories(adamas, export, target):
    random, rows = np.random.default_rng(0), 1500
    table = pl.DataFrame(
        {
            "size": np.append(random.normal(5, 2, rows - 1), 9999999),
            "town": random.choice(["York", "New Ash", "Süd"], rows),
            "mass": np.where(random.random(rows) < 0.2, -999, random.uniform(1, 9, rows)),
            "year": random.integers(2019, 2023, rows),
            "is_new": random.choice([True, False, None], rows).tolist(),
            "shop": [f"Shop{n % 300}" for n in range(rows)],
            target: random.choice(["a", "b"], rows) if target == "kind" else random.normal(900, 5, rows),
        }
    )
    table.write_csv("t.csv")
    run = adamas("train", "t.csv", "--target", target, "--epochs", 1, "--out", "m.safetensors")
    assert run.code == 0, run.err
    new = pl.DataFrame(
        {
            "size": [4.0, None, -1e30],
            "town": ["york", "NEW ASH", "Ely"],
            "mass": [-999.0, 2, None],
            "year": [2020, 2050, 1900],
            "is_new": [True, None, False],
            "shop": ["shop7", "Shop299", None],
        }
    )
    session, wanted = export(), ad.load("m.safetensors", "cpu").predict(new)
    metadata = session.get_modelmeta().custom_metadata_map
    numbers = new.select(json.loads(metadata["numbers"])).cast(pl.Float64).to_numpy()
    texts = new.select(json.loads(metadata["texts"]))
    (found,) = session.run(None, {"numbers": numbers, "texts": texts.fill_null("").to_numpy()})
    np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-5, equal_nan=False)
    assert difference(Program()(numbers, texts.rows()), wanted) < 1e-5


def test_images_of_16_bits_are_given_as_their_own_counts(export):
    counts = np.random.default_rng(0).integers(600, 700, (3, 2, 2), dtype=np.uint16)
    counts[2, 0] = 5, 9000
    for number, image in enumerate(counts):
        Image.fromarray(image).save(f"{number}.png")
    table = pl.DataFrame({"path": [f"{number}.png" for number in range(3)]})
    model = ad.Sequential([ad.Input((2, 2, 1)), ad.Rescaling(1 / 255)], device="cpu")
    model.pipeline = ad.data.Pipeline([ad.data.LoadImages(2, 1)]).fit(table[:2])
    model.save("m.safetensors")
    wanted, raw = model.predict(table), counts[..., None].astype(np.float32)
    np.testing.assert_allclose(export().run(None, {"image": raw})[0], wanted, atol=1e-5)
    assert difference(Program()(raw), wanted) < 1e-5
