"""A checkpoint resumes only if the digests of its data are computed as they were when it was written."""

import re

import numpy as np
import pytest

import adamas as ad
from tests.support.networks import classifier

X = np.arange(160, dtype=np.float32).reshape(40, 4) / 64
Y = np.arange(40, dtype=np.int64) % 3
WEIGHTS = np.arange(40) % 5 / 2

# How the digests of the training data, sample weights, class weights and validation data start in format 3.
RELEASED = {
    "arrays": (
        lambda: {"x": X, "y": Y, "sample_weight": WEIGHTS, "validation": (X, Y)},
        ["5cf0ae59", "3dab2004", "5adf2d2f", "e6c65782"],
    ),
    "a share of arrays": (
        lambda: {"x": X, "y": Y, "validation": 0.25},
        ["5cf0ae59", "6ed4defd", "5adf2d2f", "13e2731d"],
    ),
    "a share of shards": (
        lambda: {"x": ad.data.prepare([(X, Y, WEIGHTS)], "shards"), "validation": 0.25},
        ["0690acdd", "1ce9dc73", "875c1fb3", "5661a37b"],
    ),
    "an iterable": (
        lambda: {"x": [(X, Y, WEIGHTS)], "validation": [(X, Y)]},
        ["7149b153", "1ce9dc73", "875c1fb3", "03dbfd50"],
    ),
}


@pytest.mark.parametrize(("arguments", "digests"), RELEASED.values(), ids=RELEASED)
def test_digests_are_those_of_released_checkpoints(arguments, digests, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    classifier().fit(**arguments(), class_weight={0: 2}, checkpoint="run", verbose=False)
    assert re.findall(r"(?:data|weights)\W+sha256 (\w{8})", (tmp_path / "run").read_text("latin1")) == digests
