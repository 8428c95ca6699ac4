"""Each rank reads only its share of a table or of a mapped file, and all train as one process does."""

import json
import pickle
import shutil
import textwrap

import numpy as np
import polars as pl
import pytest
from PIL import Image

from tests.distributed import sources
from tests.support.jobs import job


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


@pytest.mark.parametrize("machines", [1, 2])
def test_ranks_train_on_a_table_as_one_process_does(machines, folder, tmp_path, monkeypatch):
    done = job(3, "-m", "tests.distributed.sources", tmp_path, machines, cwd=folder)
    assert (done.returncode, done.stderr) == (0, "")
    assert not [*tmp_path.glob("machine */*")]
    each = [pickle.loads((tmp_path / f"rank {rank}").read_bytes()) for rank in range(3)]
    monkeypatch.chdir(folder)
    for name in sources.SOURCES:
        wanted = sources.outcome(name)
        for found in (own[name] for own in each):
            np.testing.assert_allclose(found.weights, wanted.weights, rtol=1e-5, atol=5e-6, err_msg=name)
            np.testing.assert_allclose(found.history, wanted.history, rtol=2e-5, err_msg=name)
        assert [own[name].warnings for own in each] == [wanted.warnings, [], []]
        assert sum(own[name].transformed for own in each) == wanted.transformed
        assert sorted(file for own in each for file in own[name].parsed) == wanted.parsed
    assert [own["files"].transformed for own in each] == [140, 98, 62]  # Again, after refitting.
    assert [own["a frame"].transformed for own in each] == [50, 50, 50]
    assert [len(own["files"].parsed) for own in each] == [1, 3, 1]
    assert each[0]["new categories"].warnings


START = """
import json, numpy as np, polars as pl, adamas as ad
from tests.distributed.sources import fit, usual
from tests.support.networks import classifier, points
rank, said = ad.rank(), []
def refused(call):
    try:
        call()
    except ad.AdamasError as error:
        said.append(str(error))
"""


def said_by_each(script, folder, out):
    ending = f"\njson.dump(said, open({str(out)!r} + f'/{{rank}}.json', 'w'))"
    done = job(2, "-c", START + textwrap.dedent(script) + ending, cwd=folder)
    assert done.returncode == 0, done.stderr
    return [json.loads((out / f"{rank}.json").read_text()) for rank in range(2)]


REFUSED = {
    "f'csv/{rank}.csv'": "Ranks 0 and 1 differ in their files",
    "frame[rank:]": "differ in their tables' numbers of rows: 70 against 69.",
    "frame.lazy().sort('a', descending=bool(rank))": "differ in their tables' rows, or the order of those.",
    "frame.cast({'a': pl.Float32} if rank else {})": "differ in their tables' types",
    "frame if rank else 'csv'": "differ in their files: ['csv'] against a table in memory.",
    "frame.lazy().map_batches(turned, streamable=False)": "another order, when it was read again.",
    "['csv/0.csv', 'bad/label.csv']": "Row 110 has the label 'sideways'",
    "pl.read_csv('bad/label.csv')": "Row 40 has the label 'sideways'",
    "frame, validation=['csv/0.csv', 'bad/label.csv']": "Row 110 has the label 'sideways'",
    "frame[:0]": "There are no rows",
    "'csv', pipeline=usual(f'csv/{3 * rank}.csv')": "Ranks 0 and 1 differ in their pipelines.",
}


def test_all_ranks_are_refused_a_bad_table_or_different_ones_and_can_go_on(folder, tmp_path):
    calls = "\n".join(f"refused(lambda: fit({given}, distributed=True))" for given in REFUSED)
    script = f"""
frame, turns = pl.read_csv('csv/0.csv'), iter(range(9))
def turned(rows):
    return rows.sample(fraction=1, shuffle=True, seed=next(turns))
{calls}
fit(frame, distributed=True)
"""
    for own in said_by_each(script, folder, tmp_path):
        for said, wanted in zip(own, REFUSED.values(), strict=True):
            assert wanted in said
            assert said.count("In the validation data") < 2


def test_a_job_that_is_killed_while_it_transforms_leaves_no_file(folder, tmp_path):
    script = """
import os
from adamas.data.pipeline import feeding
if rank == 0:
    feeding.noted_batches = lambda *_: os._exit(7)
fit("csv", distributed=True)
"""
    done = job(2, "-c", START + script, cwd=folder, TMPDIR=str(tmp_path))
    assert (bool(done.returncode), "Traceback" in done.stderr) == (True, False)
    assert not [*tmp_path.glob("adamas-*")]


def test_a_fit_on_files_resumes_in_one_process(folder, tmp_path, monkeypatch):
    path = tmp_path / "c.safetensors"
    said_by_each(f"fit('csv', epochs=1, checkpoint={str(path)!r}, distributed=True)", folder, tmp_path)
    monkeypatch.chdir(folder)
    (resumed, _), (whole, _) = sources.fit("csv", checkpoint=path, resume=True), sources.fit("csv")
    np.testing.assert_allclose(resumed.get_weights()[0], whole.get_weights()[0], atol=2e-6)


def test_ranks_share_out_the_checks_of_arrays_and_name_the_row(tmp_path):
    script = """
        (x, y), options = points(), {"distributed": True, "verbose": False}
        x[37, 2] = np.nan
        refused(lambda: classifier().fit(x, y, **options))
        words = ad.Sequential([ad.Input((1,), dtype="int32"), ad.Embedding(44, 2), ad.Flatten(), ad.Dense(3)])
        refused(lambda: words.fit(np.arange(50), y, loss="cross_entropy", **options))
    """
    for not_finite, too_large in said_by_each(script, tmp_path, tmp_path):
        assert "Row 37 of x holds nan" in not_finite
        assert "Row 44 of x has index 44" in too_large


def test_ranks_may_hold_the_same_rows_in_different_ways_and_one_warns_of_them(folder, tmp_path):
    random = np.random.default_rng(0)
    np.save(tmp_path / "x", random.random((1000, 2), np.float32))
    for rank in range(2):
        np.save(tmp_path / f"y{rank}", (np.arange(1000) == rank + 1).astype(np.float32))
    shutil.copytree(folder / "images", tmp_path / "images")
    (tmp_path / "images/cat/notes.doc").touch()
    script = """
        import warnings
        model = ad.Sequential([ad.Input((2,)), ad.Dense(1)])
        options = {"epochs": 0, "loss": "mse", "verbose": False, "distributed": True}
        x = np.load("x.npy", mmap_mode="r" if rank else None)
        model.fit(x, np.load("y0.npy"), 500, **options)
        refused(lambda: model.fit(np.load("x.npy"), np.load(f"y{rank}.npy", mmap_mode="r"), 500, **options))
        viewer = ad.Sequential([ad.Input((4, 4, 3)), ad.Flatten(), ad.Dense(2, "softmax")])
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ad.DataWarning)
            viewer.fit("images", epochs=0, verbose=False, distributed=True)
        said.append(any("notes.doc" in str(each.message) for each in caught))
    """
    for rank, (refusal, has_warned) in enumerate(said_by_each(script, tmp_path, tmp_path)):
        assert "differ in their training data" in refusal
        assert has_warned == (rank == 0)


def test_a_rank_touches_only_its_share_of_a_mapped_file_before_it_trains(tmp_path):
    """Each rank's copy ends the process if the other's half is read, but for the sample."""
    np.random.default_rng(0).random((2000, 1024), np.float32).tofile(tmp_path / "x")
    script = """
        import ctypes, mmap
        from adamas.training import comparing
        if mmap.PAGESIZE > 4096:
            comparing._SAMPLED_ROWS = 2
        x, y = np.memmap("x", np.float32, "r", shape=(2000, 1024)), np.zeros(2000)
        each = max(mmap.PAGESIZE // 4096, 1)
        sample = np.linspace(0, 1999, comparing._SAMPLED_ROWS).astype(int)
        others = set(range(2000)) - set(range(1000 * rank, 1000 * rank + 1000)) - set(sample)
        for first in (row for row in range(0, 2000, each) if others.issuperset(range(row, row + each))):
            place = ctypes.c_void_p(x.ctypes.data + 4096 * first)
            assert ctypes.CDLL(None).mprotect(place, mmap.PAGESIZE, 0) == 0
        model = ad.Sequential([ad.Input((1024,)), ad.Dense(1)])
        model.fit(x, y, 2000, 1, False, loss="mse", shuffle=False, distributed=True)
        other = np.memmap("x", np.float32, "r", 4096 * rank, (1999, 1024))
        refused(lambda: model.fit(other, y[1:], distributed=True))
    """
    for (said,) in said_by_each(script, tmp_path, tmp_path):
        assert "differ in their training data" in said
