"""No output replaces a file of another kind, or another run, unless it is asked to."""

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

import adamas as ad

X = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)
Y = X.sum(axis=1) > 0


def small():
    return ad.Sequential([ad.Input((3,)), ad.Dense(1, "sigmoid")], seed=0, device="cpu")


MODEL_WRITERS = {
    "save": lambda path, **flag: small().save(path, **flag),
    "checkpoint": lambda path, **flag: small().fit(X, Y, verbose=0, checkpoint=path, resume=False, **flag),
    "callback": lambda path, **flag: small().fit(
        X, Y, verbose=0, callbacks=[ad.ModelCheckpoint(path, **flag)]
    ),
}
OTHER_FILES = {
    "data.csv": b"a,b\n1,2\n",
    "theirs.safetensors": safetensors.numpy.save({"adamas": np.ones(3, np.float32)}, {"format": "pt"}),
    "zeros.bin": bytes(64),
}


@pytest.mark.parametrize("name", OTHER_FILES)
@pytest.mark.parametrize("write", MODEL_WRITERS.values(), ids=MODEL_WRITERS)
def test_a_model_replaces_a_file_of_another_kind_only_when_asked(tmp_path, write, name):
    (path := tmp_path / name).write_bytes(OTHER_FILES[name])
    with pytest.raises(ad.AdamasError, match=r"not an Adamas model.*overwrite=True"):
        write(path)
    assert path.read_bytes() == OTHER_FILES[name]
    write(path, overwrite=True)
    assert ad.load(path).count_params() == 4


@pytest.mark.parametrize("write", MODEL_WRITERS.values(), ids=MODEL_WRITERS)
def test_a_model_replaces_an_empty_file_a_model_or_a_truncated_one(tmp_path, write):
    (path := tmp_path / "model").touch()
    write(path)
    write(path)
    path.write_bytes(path.read_bytes()[:-4])
    write(path)
    assert ad.load(path).count_params() == 4


def test_a_fit_does_not_replace_another_run_unless_it_is_told_to(tmp_path):
    small().fit(X, Y, epochs=5, verbose=0, checkpoint=(path := tmp_path / "run.safetensors"))
    run = path.read_bytes()
    with pytest.raises(ad.AdamasError, match=r"a run of 10 steps.*resume=True.*resume=False"):
        small().fit(X, Y, verbose=0, checkpoint=path)
    assert path.read_bytes() == run
    assert len(small().fit(X, Y, epochs=6, verbose=0, checkpoint=path, resume=True)["loss"]) == 6
    assert len(small().fit(X, Y, verbose=0, checkpoint=path, resume=False)["loss"]) == 1


def test_a_model_goes_on_writing_its_own_checkpoint_until_another_has_written_it(tmp_path):
    first, path = small(), tmp_path / "run.safetensors"
    for _ in range(2):
        first.fit(X, Y, verbose=0, checkpoint=path)
    ad.load(path).fit(X, Y, epochs=3, verbose=0, checkpoint=path)
    with pytest.raises(ad.AdamasError, match="a run of 10 steps"):
        first.fit(X, Y, verbose=0, checkpoint=path)


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".pdf", ".svg"])
def test_a_plot_replaces_a_plot_but_no_other_picture(tmp_path, suffix):
    model, path = small(), tmp_path / f"picture{suffix}"
    history = model.fit(X, Y, verbose=0)
    if suffix == ".svg":
        path.write_text('<svg xmlns="http://www.w3.org/2000/svg"/>')
    else:
        Image.new("RGB", (4, 4)).save(path)
    photo = path.read_bytes()
    for plot in (history.plot, lambda p: model.plot_roc(X, Y, p), lambda p: model.plot_confusion(X, Y, p)):
        with pytest.raises(ad.AdamasError, match=r"not a plot.*overwrite=True"):
            plot(path)
    assert path.read_bytes() == photo
    history.plot(path, overwrite=True)
    earlier = path.read_bytes()
    model.plot_roc(X, Y, path)
    assert path.read_bytes() not in (photo, earlier)


def test_export_replaces_other_c_only_when_asked(tmp_path):
    (path := tmp_path / "main.c").write_text("int main(void) {}\n")
    with pytest.raises(ad.AdamasError, match="overwrite=True"):
        small().export(path)
    small().export(path, overwrite=True)
    assert "main_predict" in path.read_text()


def test_a_model_checkpoint_keeps_its_best_in_later_and_resumed_fits(tmp_path):
    best, run = tmp_path / "best", tmp_path / "run"
    keeper = ad.ModelCheckpoint(best, "loss", save_best_only=True)
    options = {"callbacks": [keeper], "verbose": 0}
    small().fit(X, Y, checkpoint=run, **options)
    small().fit(X, Y, epochs=20, optimizer=ad.Adam(0.5), **options)
    saved = best.read_bytes()
    small().fit(X, Y, **options)
    small().fit(X, Y, epochs=3, checkpoint=run, resume=True, **options)
    assert best.read_bytes() == saved
    best.unlink()
    small().fit(X, Y, **options)
    assert ad.load(best).evaluate(X, Y)["loss"] > 0.3
