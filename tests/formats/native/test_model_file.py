"""Saving and loading, files of earlier versions, and damaged files."""

import errno
import json
import os
import shutil
import signal

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings, strategies as st

import adamas as ad
from adamas.formats.native import model_file, node_json
from adamas.graph import gelu
from adamas.graph.value import ELEMENTWISE
from tests.support import networks, processes
from tests.support.model_files import RELEASED, opened, places, rewrite

SAMPLES = ["image-ops-v3", "sequence-ops-v3", "model-v3", "model-v4", "more-ops-v4"]
SAMPLES += ["products-v4", "open-lengths-v4", "attention-v4", "types-v4", "spatial-ops-v4"]
SAMPLES += ["indexing-v4"]


@pytest.fixture
def path(tmp_path):
    networks.classifier().save(tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


@pytest.mark.slow
def test_a_loaded_model_predicts_evaluates_and_saves_the_same(tmp_path, capsys):
    model, (x, y) = networks.cnn(), networks.images()
    model.fit(x, y, 16, metrics=["accuracy"], verbose=False)
    model.save(tmp_path / "first")
    loaded = ad.load(str(tmp_path / "first"), device="cpu")
    np.testing.assert_array_equal(loaded.predict(x), model.predict(x))
    assert loaded.evaluate(x, y) == model.evaluate(x, y)
    loaded.save(tmp_path / "second")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()
    assert sorted(file.name for file in tmp_path.iterdir()) == ["first", "second"]


def test_a_loaded_model_trains_with_its_dropout_and_seed(path):
    assert ad.load(path).fit(*networks.points(), verbose=False) == networks.classifier().fit(
        *networks.points(), verbose=False
    )


def test_a_slice_with_any_step_round_trips(tmp_path):
    ad.Model(x := ad.Input((3,)), x[:, 1 :: 10**30]).save(tmp_path / "model")
    assert ad.load(tmp_path / "model").predict([1, 2, 3]).tolist() == [2]


def test_a_model_without_weights_round_trips(tmp_path):
    ad.Sequential([ad.Input((2,)), ad.Rescaling(3)]).save(tmp_path / "model")
    assert ad.load(tmp_path / "model").predict([1, 2]).tolist() == [3, 6]


def test_there_is_a_sample_of_every_version_that_is_read():
    versions = {opened(RELEASED / f"{name}.safetensors")[0]["version"] for name in SAMPLES}
    assert versions == set(range(model_file.OLDEST_VERSION, model_file.VERSION + 1))


@pytest.mark.parametrize("name", SAMPLES)
def test_files_of_every_version_open_whole(name):
    model = ad.load(RELEASED / f"{name}.safetensors")
    expected = json.loads((RELEASED / f"{name}.json").read_text())
    np.testing.assert_allclose(model.predict(expected["x"]), expected["predict"], rtol=1e-5)
    assert model.evaluate(expected["x"], expected["y"]) == pytest.approx(expected["evaluate"], rel=1e-5)
    lines = []
    model.summary(print_fn=lines.append)
    assert lines[0].split() == expected["summary"].split()


def test_a_kept_file_with_a_pipeline_predicts_from_raw_rows():
    model = ad.load(RELEASED / "model-v3.safetensors")
    expected = json.loads((RELEASED / "model-v3.json").read_text())
    assert model.labels == expected["labels"]
    np.testing.assert_allclose(model.predict(expected["rows"]), expected["predict"], rtol=1e-5)
    assert model.evaluate(expected["rows"]) == pytest.approx(expected["evaluate"], rel=1e-5)


def test_the_kept_files_use_every_op_and_every_op_can_be_saved():
    networks = (opened(RELEASED / f"{name}.safetensors")[0]["model"]["network"] for name in SAMPLES)
    nodes = [node for network in networks for node in network["nodes"]]
    assert {node["op"] for node in nodes} == node_json.OPS.keys()
    assert {op.graph_name for op in node_json.OPS.values()} >= ELEMENTWISE - gelu.OPS


def test_a_kept_checkpoint_resumes_in_the_middle_of_its_epoch(tmp_path):
    expected = json.loads((RELEASED / "checkpoint-v3-mid-epoch.json").read_text())
    path = shutil.copy(RELEASED / "checkpoint-v3-mid-epoch.safetensors", tmp_path)
    model = ad.Sequential([ad.Input((2,)), ad.BatchNormalization(), ad.Dropout(0.2), ad.Dense(1, "sigmoid")])
    history = model.fit(
        np.array(expected["x"]),
        np.array(expected["y"], np.int64),
        4,
        4,
        False,
        optimizer=ad.AdamW(ad.CosineDecay(0.1, 50), clipnorm=1),
        metrics=["accuracy", "roc_auc"],
        validation=0.25,
        callbacks=[ad.EarlyStopping(patience=9), ad.ReduceLROnPlateau(patience=1)],
        checkpoint=path,
        resume=True,
    )
    assert history == {name: pytest.approx(values, rel=1e-4) for name, values in expected["history"].items()}


def test_a_file_cut_anywhere_is_called_truncated(path):
    data = path.read_bytes()
    for length in [*range(12), *range(12, len(data), 29), len(data) - 1]:
        path.write_bytes(data[:length])
        with pytest.raises(ad.AdamasError, match="truncated"):
            ad.load(path)


@pytest.mark.slow
def test_no_changed_byte_goes_unnoticed(path):
    ad.Sequential([ad.Input((12,)), ad.Dense(4)], seed=0).save(path)
    data = path.read_bytes()
    for place in range(len(data)):
        path.write_bytes(data[:place] + bytes([data[place] ^ 1 << place % 8]) + data[place + 1 :])
        with pytest.raises(ad.AdamasError, match="altered" if place > len(data) - 200 else "Cannot load"):
            ad.load(path)


def nested(depth):
    return [nested(depth - 1)] if depth else []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda meta, net, tensors: meta.update(version=99),
            "newer than this Adamas: its format is version 99",
        ),
        (lambda meta, net, tensors: meta.update(version=2), "version 2, from before the first release"),
        (lambda meta, net, tensors: meta.update(version=0), "no format version 0"),
        (lambda meta, net, tensors: meta.update(extra=nested(20)), "limit of 16 levels"),
        (lambda meta, net, tensors: meta.update(extra="x" * (65 << 20)), "limit of 64 MiB"),
        (lambda meta, net, tensors: net["nodes"].extend([{}] * 20_000), "limit of 20,000"),
        (
            lambda meta, net, tensors: net["nodes"][0].update(op="__import__"),
            "node 0: there is no op '__import__'",
        ),
        (lambda meta, net, tensors: net["nodes"][0].update(inputs=[0, 99]), "refers to number 99"),
        (lambda meta, net, tensors: net["nodes"][0].update(inputs=[0, -1]), "refers to number -1"),
        (lambda meta, net, tensors: net["nodes"][0].update(inputs=[0]), "takes 2 inputs"),
        (lambda meta, net, tensors: net["inputs"][0].update(shape=[5]), r"\(rows, 5\) and \(4, 8\)"),
        (lambda meta, net, tensors: net["inputs"][0].update(shape=[-1, 4]), "each length"),
        (lambda meta, net, tensors: net["inputs"][0].update(shape=[2**30, 4]), "past the limits"),
        (lambda meta, net, tensors: net["outputs"][0].update(value=1), "a row for each input row"),
        (lambda meta, net, tensors: net["layers"][0].update(name="\x1b[2J"), "printable"),
        (
            lambda meta, net, tensors: tensors.update({"dense/bias": np.zeros(7, "f4")}),
            r"differ in .*dense/bias",
        ),
        (lambda meta, net, tensors: tensors.update({"dense/bias": np.zeros(8, "f8")}), "not all float32"),
        (lambda meta, net, tensors: tensors.update({"dense/bias": np.full(8, np.nan, "f4")}), "not finite"),
        (lambda meta, net, tensors: tensors.pop("dense/bias"), r"differ in .*dense/bias"),
    ],
)
def test_metadata_is_checked_even_when_the_checksum_matches(path, change, message):
    rewrite(path, change)
    with pytest.raises(ad.AdamasError, match=message):
        ad.load(path)


@pytest.mark.slow
@settings(max_examples=150)
@given(
    st.integers(0, 10**6),
    st.sampled_from([None, True, -1, 0, 1, 3, 2**31, 10**400, 0.5, "", "relu", "nan", [], [1], {}]),
)
def test_any_edit_of_the_metadata_is_refused_or_loads_a_model_that_saves(tmp_path_factory, place, value):
    def change(metadata, *_):
        everywhere = list(places(metadata["model"]))
        record, key = everywhere[place % len(everywhere)]
        record[key] = value

    path = tmp_path_factory.getbasetemp() / "edited"
    path.write_bytes((RELEASED / "image-ops-v3.safetensors").read_bytes())
    rewrite(path, change)
    try:
        model = ad.load(path)
    except ad.AdamasError:
        return
    model.save(path)
    assert networks.same_weights(ad.load(path), model)


def test_a_file_past_the_size_limit_is_refused_unread(path, monkeypatch):
    monkeypatch.setattr(model_file, "MAX_FILE_BYTES", 100)
    monkeypatch.setattr(json, "loads", None)
    with pytest.raises(ad.AdamasError, match="bytes are past the limit"):
        ad.load(path)


def test_a_file_with_bytes_to_spare_or_too_large_for_memory_is_refused_unread(path, monkeypatch):
    monkeypatch.setattr(safetensors.numpy, "load", None)
    monkeypatch.setattr("adamas.devices.base._ALWAYS_FITS", 0)
    monkeypatch.setattr("adamas.devices.cpu.system.free_memory", lambda: 100)
    with pytest.raises(ad.AdamasError, match="reading it needs"):
        ad.load(path)
    os.truncate(path, 10**6)
    with pytest.raises(ad.AdamasError, match="it has 1,000,000 bytes, but describes"):
        ad.load(path)


def test_a_history_of_countless_empty_entries_is_refused(tmp_path):
    path = shutil.copy(RELEASED / "checkpoint-v3-mid-epoch.safetensors", tmp_path)
    rewrite(path, lambda meta, net, tensors: tensors.update({"/history/loss": np.empty((2**40, 0, 0))}))
    with pytest.raises(ad.AdamasError, match="empty entries"):
        ad.load(path)


def test_other_files_are_told_apart(tmp_path):
    (tmp_path / "zip").write_bytes(b"PK\x03\x04" + bytes(100))
    safetensors.numpy.save_file({"a": np.ones(2)}, tmp_path / "foreign")
    for name, message in {
        "zip": "not a safetensors",
        "foreign": "no Adamas network",
        "absent": "no such file",
        ".": "not a file",
    }.items():
        with pytest.raises(ad.AdamasError, match=message):
            ad.load(tmp_path / name)
    for name, message in {
        "m.onnx": "not as .onnx",
        "absent/model": "not a folder that you can write in",
        ".": "not a file",
    }.items():
        with pytest.raises(ad.AdamasError, match=message):
            networks.classifier().save(tmp_path / name)


def test_a_full_disk_leaves_the_earlier_file_and_nothing_else(path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ad.AdamasError, match="No space left on device"):
        networks.classifier(1).save(path)
    assert networks.same_weights(ad.load(path), networks.classifier())
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(signal, "SIGXFSZ"), reason="needs a file size limit")
def test_a_kill_in_the_middle_of_a_save_leaves_the_earlier_file(path):
    process = processes.start(f"""
        import resource, signal
        model = networks.classifier(1)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
        model.save({str(path)!r})
    """)
    process.communicate()
    assert process.returncode == -signal.SIGXFSZ
    assert sorted(file.stat().st_size for file in path.parent.iterdir())[0] == 500
    assert networks.same_weights(ad.load(path), networks.classifier())
