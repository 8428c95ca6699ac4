"""Each rank reads only its share of a table or of a mapped file, and all train as one process does."""

import json
import pickle
import shutil
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from PIL import Image

from tests.distributed import table_fits
from tests.distributed.bad_inputs import REFUSED_TABLES
from tests.support.jobs import job

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("sources"), np.random.default_rng(0)
    for name in ("csv", "bad", "images/cat", "images/dog"):
        (folder / name).mkdir(parents=True)
    for place, size in enumerate((70, 3, 1, 45, 31)):
        a = random.normal(place, 1, size).round(3)
        columns = {"a": a, "site": random.choice(["north", "south"], size), "w": random.random(size) + 0.5}
        table = pl.DataFrame(columns | {"y": np.where(a > 1, "up", "down")})
        table.write_csv(folder / f"csv/{place}.csv")
    table.with_columns(site=pl.lit("east")).write_csv(folder / "bad/east.csv")
    (folder / "bad/label.csv").write_text("a,site,w,y\n" + "1,north,1,up\n" * 40 + "1,north,1,sideways\n")
    for number in range(11):
        pixels = random.integers(0, 255, (4, 4, 3), np.uint8)
        Image.fromarray(pixels).save(folder / f"images/{'cat' if number < 5 else 'dog'}/{number}.png")
    return folder


def test_ranks_train_on_a_table_as_one_process_does(folder, tmp_path, monkeypatch):
    done = job(3, "-m", "tests.distributed.table_fits", tmp_path, cwd=folder)
    assert (done.returncode, done.stderr) == (0, "")
    assert not [*tmp_path.glob("machine */*")]
    ranks = [pickle.loads((tmp_path / f"rank {rank}").read_bytes()) for rank in range(3)]
    monkeypatch.chdir(folder)
    for name in table_fits.SOURCES:
        wanted = table_fits.outcome(name)
        for machines in (1, 2) if name in table_fits.ON_TWO_MACHINES else (1,):
            outcomes = [rank[machines][name] for rank in ranks]
            for found in outcomes:
                np.testing.assert_allclose(found.weights, wanted.weights, rtol=1e-5, atol=5e-6, err_msg=name)
                np.testing.assert_allclose(found.history, wanted.history, rtol=2e-5, err_msg=name)
            assert [found.warnings for found in outcomes] == [wanted.warnings, [], []]
            assert sum(found.transformed for found in outcomes) == wanted.transformed
            assert sorted(file for found in outcomes for file in found.parsed) == wanted.parsed
    assert [rank[1]["files"].transformed for rank in ranks] == [140, 98, 62]  # Again, after refitting.
    assert [rank[1]["a frame"].transformed for rank in ranks] == [50, 50, 50]
    assert [len(rank[1]["files"].parsed) for rank in ranks] == [1, 3, 1]
    assert ranks[0][1]["new categories"].warnings


@pytest.fixture(scope="module")
def two_ranks(folder, tmp_path_factory):
    """One job that runs `bad_inputs`: its folder, its process, and each rank's results."""
    out, random = tmp_path_factory.mktemp("two ranks"), np.random.default_rng(0)
    shutil.copytree(folder, out, dirs_exist_ok=True)
    (out / "images/cat/notes.doc").touch()
    np.save(out / "x", random.random((1000, 2), np.float32))
    for rank in range(2):
        np.save(out / f"y{rank}", (np.arange(1000) == rank + 1).astype(np.float32))
    random.random((2000, 1024), np.float32).tofile(out / "wide")
    (out / "temporary").mkdir()
    done = job(2, "-m", "tests.distributed.bad_inputs", cwd=out, TMPDIR=str(out / "temporary"))
    assert len([*out.glob("rank *.json")]) == 2, done.stderr
    ranks = [json.loads((out / f"rank {rank}.json").read_text()) for rank in range(2)]
    return SimpleNamespace(folder=out, done=done, ranks=ranks)


def test_all_ranks_are_refused_a_bad_table_or_different_ones(two_ranks):
    for results in two_ranks.ranks:
        for message, wanted in zip(results["tables"], REFUSED_TABLES, strict=True):
            assert wanted in message
            assert message.count("In the validation data") < 2


def test_a_fit_on_files_resumes_in_one_process(two_ranks, monkeypatch):
    monkeypatch.chdir(two_ranks.folder)
    resumed, _ = table_fits.fit("csv", checkpoint="one epoch", resume=True)
    unbroken, _ = table_fits.fit("csv")
    np.testing.assert_allclose(resumed.get_weights()[0], unbroken.get_weights()[0], atol=2e-6)


def test_ranks_share_out_the_checks_of_arrays_and_name_the_row(two_ranks):
    for results in two_ranks.ranks:
        assert "Row 37 of x holds nan" in results["not finite"]
        assert "Row 44 of x has index 44" in results["large index"]


def test_ranks_may_hold_the_same_rows_in_different_ways_but_not_different_targets(two_ranks):
    for results in two_ranks.ranks:
        assert results["mapped on one rank"] is None
        assert "differ in their training data" in results["different mapped targets"]


def test_one_rank_warns_of_a_file_that_is_no_image(two_ranks):
    assert [results["warned"] for results in two_ranks.ranks] == [True, False]


def test_a_rank_touches_only_its_share_of_a_mapped_file_before_it_trains(two_ranks):
    for results in two_ranks.ranks:
        assert results["half protected"] is None
        assert "differ in their training data" in results["different mapped inputs"]


def test_a_job_that_is_killed_while_it_transforms_leaves_no_file(two_ranks):
    assert two_ranks.done.returncode
    assert "Traceback" not in two_ranks.done.stderr
    assert not [*two_ranks.folder.glob("temporary/adamas-*")]
