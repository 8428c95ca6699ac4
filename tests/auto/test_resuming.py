"""A checkpoint that release 1084f54 wrote resumes with its own pipeline, split and network.

That release made the files from `write_rows`, by `adamas train rows.csv --target y --checkpoint FILE` with
`--epochs 2`, and the expected predictions by going on to 4.
"""

import json
import shutil
from pathlib import Path

import pytest

RELEASED = Path(__file__).parents[1] / "formats/released"
RESUME = ["train", "rows.csv", "--target", "y", "--checkpoint", "run", "--resume", "--device", "cpu"]


def write_rows():
    """Today each column would be treated otherwise, and the copies of a row would stay together."""
    lines = ["n,size,price,town,day,y"]
    for row in range(240):
        own = row % 120
        size, price = own * 37 % 101 / 7, f"${own * 53 % 199}.50"
        town, day = ["York", "Bath", "Hull"][own % 3], f"2023-{own % 12 + 1:02}-15"
        lines.append(f"{row},{size:.3f},{price},{town},{day},{'big' if size + own % 3 > 8 else 'small'}")
    Path("rows.csv").write_text("\n".join(lines) + "\n")


@pytest.fixture
def run(adamas):
    write_rows()
    shutil.copy(RELEASED / "train-checkpoint-v3.safetensors", "run")


@pytest.mark.slow
def test_it_ends_where_the_release_did(adamas, run):
    assert " of 3," in adamas(*RESUME, "--epochs", 3).err
    assert " of 4," in adamas(*RESUME, "--epochs", 4, "--out", "model").err
    answers = adamas("predict", "model", "rows.csv").table["probability_big"].cast(float)
    expected = json.loads((RELEASED / "train-checkpoint-v3-outputs.json").read_text())
    assert answers[::10].to_list() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("flags", ["--drop size", "--balance", "--type n=category", "--seed 1"])
def test_other_flags_are_refused(adamas, run, flags):
    before = Path("run").read_bytes()
    assert "Cannot resume" in adamas(*RESUME, "--epochs", 4, *flags.split()).err
    assert Path("run").read_bytes() == before
