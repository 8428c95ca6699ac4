"""Unsupported, damaged and altered Keras files are refused with the cause."""

import copy
import json
import random
import shutil
import warnings
import zipfile

import h5py
import numpy as np
import pytest

import adamas as ad
from adamas.formats import foreign
from tests.support.model_files import network_of, places

KERNEL = "model_weights/first/first/kernel:0"


@pytest.fixture
def h5(keras_2, tmp_path):
    return shutil.copy(keras_2 / "2.22/image.h5", tmp_path / "m.h5")


def refusal(path):
    with pytest.raises(ad.AdamasError, match=r"^Cannot load") as caught:
        ad.load(path)
    return str(caught.value)


def edit(path, change):
    with h5py.File(path, "r+") as file:
        model = json.loads(file.attrs["model_config"])
        change(model["config"]["layers"])
        file.attrs["model_config"] = json.dumps(model)
    return path


def rezipped(source, path, method=zipfile.ZIP_STORED, **members):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(path, "w", method) as new:
        for name, data in ({name: old.read(name) for name in old.namelist()} | members).items():
            if data is not None:
                new.writestr(name, data)
    return path


@pytest.mark.slow
def test_all_that_is_unsupported_is_named_in_one_error(keras, tmp_path):
    layers, x = keras.layers, keras.Input((4, 4), batch_size=2)

    class Dense(layers.Dense):
        pass

    def gentle(x):
        return x

    outputs = [
        layers.Lambda(lambda x: x)(x),
        layers.SpectralNormalization(layers.Dense(2))(x),
        Dense(2)(x),
        layers.LSTM(2, stateful=True, recurrent_activation="hard_sigmoid")(x),
        layers.Conv1D(2, 2, data_format="channels_first", activation=gentle)(x),
        layers.Dropout(0.5, name="always")(x, training=True),
        layers.TimeDistributed(layers.RepeatVector(2))(layers.UpSampling1D(99)(x)),
        keras.ops.erfinv(x),
        keras.ops.sum(x, axis=0),
    ]
    keras.Model(x, outputs).save(tmp_path / "m.keras")
    message = refusal(tmp_path / "m.keras")
    for words in (
        "Lambda, whose code is never run",
        "SpectralNormalization",
        "Dense, a class of your own",
        "LSTM with stateful=True",
        "recurrent_activation='hard_sigmoid'",
        "data_format='channels_first'",
        "gentle of your own",
        "Dropout with training=True, in 'always'",
        "TimeDistributed: This layer is called once for each step",
        "the op Erfinv",
        "Sum: its result does not have a row for each row",
    ):
        assert words in message


@pytest.mark.parametrize(
    ("place", "settings", "words"),
    [
        (2, {"novelty": 1}, "Conv2D with novelty=1, in 'first'"),
        (2, {"dtype": "int8_from_float32"}, "dtype='int8_from_float32'"),
        (2, {"filters": 5}, r"first/kernel must have shape (3, 2, 3, 5)"),
        (2, {"filters": 10**12}, "past the limits"),
        (2, {"use_bias": False}, "needs 1 weights, but the file has 2"),
        (3, {"axis": [1, 3]}, "axis=[1, 3]"),
        (3, {"renorm": True}, "renorm=True"),
    ],
)
def test_no_setting_is_ignored(h5, place, settings, words):
    assert words in refusal(edit(h5, lambda layers: layers[place]["config"].update(settings)))


def test_names_are_made_printable(h5):
    model = ad.load(edit(h5, lambda layers: layers[0]["config"].update(name="a/\x1b[2J")))
    assert network_of(model).inputs[0].name == "a._[2J"


def test_a_sequential_of_early_keras_2_is_a_list_with_no_input_layer(h5):
    expected = foreign.read(h5)
    with h5py.File(h5, "r+") as file:
        first, *layers = json.loads(file.attrs["model_config"])["config"]["layers"]
        layers[0]["config"]["batch_input_shape"] = first["config"]["batch_input_shape"]
        file.attrs["model_config"] = np.bytes_(json.dumps({"class_name": "Sequential", "config": layers}))
        file.attrs["keras_version"] = np.bytes_("2.1.6")
    assert foreign.read(h5).network.outputs == expected.network.outputs


def virtual(file, other):
    layout = h5py.VirtualLayout((3, 2, 3, 4), "f4")
    layout[...] = h5py.VirtualSource(other, "x", (3, 2, 3, 4))
    file.create_virtual_dataset(KERNEL, layout)


@pytest.mark.parametrize(
    ("put", "words"),
    [
        (lambda f, other: f.__setitem__(KERNEL, h5py.ExternalLink(other, "x")), "is a link"),
        (lambda f, _: f.__setitem__(KERNEL, h5py.SoftLink("/model_weights")), "is a link"),
        (lambda f, _: f.__setitem__(KERNEL, f["model_weights"]), "second link"),
        (virtual, "virtual dataset"),
        (lambda f, other: f.create_dataset(KERNEL, (3, 2, 3, 4), "f4", external=other), "another file"),
        (lambda f, _: f.create_dataset(KERNEL, (3, 2, 3, 4), "f4", compression="gzip"), "filter"),
        (
            lambda f, _: f.create_dataset(KERNEL, (9,), "f4", compression=32099, allow_unknown_filter=True),
            "filter",
        ),
        (lambda f, _: f.create_dataset(KERNEL, (10**6, 10**6), "f4"), "must have shape"),
        (lambda f, _: f.create_dataset(KERNEL, (3, 2, 3, 4), "f4"), "needs 288 bytes, but the file holds 0"),
        (lambda f, _: f.create_dataset(KERNEL, data=np.full((3, 2, 3, 4), b"a")), "real numbers"),
        (lambda f, _: f.create_dataset(KERNEL, data=np.full((3, 2, 3, 4), 1e300)), "not finite"),
        (lambda f, _: None, "needs 2 weights, but the file has 1"),
    ],
)
def test_a_weight_is_plain_numbers_in_the_file_itself(h5, put, words, tmp_path):
    with h5py.File(tmp_path / "other.h5", "w") as other:
        other["x"] = np.ones((3, 2, 3, 4), "f4")
    with h5py.File(h5, "r+") as file:
        del file[KERNEL]
        put(file, str(tmp_path / "other.h5"))
    assert words in refusal(h5)


def test_weights_in_another_order_are_not_misread(h5):
    with h5py.File(h5, "r+") as file:
        attributes = file["model_weights/norm"].attrs
        attributes["weight_names"] = list(attributes["weight_names"])[::-1]
    assert "out of order" in refusal(h5)


@pytest.mark.slow
def test_a_file_of_weights_alone_says_what_to_do(keras, tmp_path):
    keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)]).save_weights(tmp_path / "m.weights.h5")
    assert "only weights" in refusal(tmp_path / "m.weights.h5")


@pytest.mark.parametrize("name", ["image.h5", "image.keras"])
@pytest.mark.parametrize("share", [0, 0.1, 0.99])
def test_a_truncated_file_is_called_so(keras_2, name, share, tmp_path):
    data = (keras_2 / "2.22" / name).read_bytes()
    (tmp_path / name).write_bytes(data[: int(share * len(data))])
    assert "it is truncated" in refusal(tmp_path / name)


@pytest.mark.parametrize("size", [0, 244, 2**64 - 16])
def test_a_damaged_heap_of_text_does_not_hang_the_library(h5, size):
    data = h5.read_bytes()
    place = data.index(b"iteration:0", data.rindex(b"GCOL")) - 8
    h5.write_bytes(data[:place] + size.to_bytes(8, "little") + data[place + 8 :])
    assert "the entries of the heap" in refusal(h5)


def test_a_name_that_is_not_text_is_called_damage(h5):
    with h5py.File(h5, "r+") as file:
        file.create_group(b"\xff")
    assert "is not UTF-8" in refusal(h5)


def test_zips(keras_2, tmp_path):
    source, path = keras_2 / "2.22/image.keras", tmp_path / "m.keras"
    harmless = rezipped(source, path, zipfile.ZIP_DEFLATED, **{"../outside": "text"})
    assert foreign.read(harmless).network == foreign.read(source).network
    assert not (tmp_path.parent / "outside").exists()
    for method, members, words in [
        (zipfile.ZIP_DEFLATED, {"model.weights.h5": bytes(33 << 20)}, "limit of 100 times"),
        (zipfile.ZIP_BZIP2, {}, "another method"),
        (zipfile.ZIP_STORED, {"config.json": None}, "lacks config.json"),
        (zipfile.ZIP_STORED, {"config.json": "[" * 100_000}, "not Keras's JSON"),
        (zipfile.ZIP_STORED, {"config.json": '{"class_name": "Mine", "config": {}}'}, "code of your own"),
        (zipfile.ZIP_STORED, {"metadata.json": '{"keras_version": "4.0.0"}'}, "Keras 2 or 3"),
        (zipfile.ZIP_STORED, {"model.weights.h5": "text"}, "damaged"),
    ]:
        assert words in refusal(rezipped(source, path, method, **members))
    data = bytearray(source.read_bytes())
    data[-1000] ^= 1
    path.write_bytes(data)
    assert "CRC" in refusal(path)


@pytest.mark.slow
def test_models_that_call_each_other_without_end_are_refused(h5):
    def doubled(inner):
        layers = [
            {"class_name": "InputLayer", "name": "x", "config": {}},
            inner
            | {"name": "in", "inbound_nodes": [[["x", 0, 0, {}]], *([["in", n, 0, {}]] for n in range(9))]},
        ]
        ends = {"input_layers": [["x", 0, 0]], "output_layers": [["in", 9, 0]]}
        return {"class_name": "Functional", "config": {"layers": layers, **ends}}

    model = {"class_name": "Identity", "config": {}}
    for _ in range(12):
        model = doubled(model)
    assert "limit of 20,000 times" in refusal(edit(h5, lambda layers: layers.append(model)))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["nested", "sequences", "arithmetic"])
def test_an_altered_description_loads_or_is_refused_in_our_words(keras_2, name, tmp_path):
    source, chance, refused = keras_2 / f"2.22/{name}.keras", random.Random(0), 0
    with zipfile.ZipFile(source) as archive:
        original = json.loads(archive.read("config.json"))
    for _ in range(25):
        model = copy.deepcopy(original)
        nest, key = chance.choice(list(places(model)))
        nest[key] = chance.choice([None, -1, 0, 7, 10**30, 0.5, "x", [], [1], {}, True])
        try:
            with warnings.catch_warnings(action="ignore", category=ad.DataWarning):
                foreign.read(rezipped(source, tmp_path / "m.keras", **{"config.json": json.dumps(model)}))
        except ad.AdamasError:
            refused += 1
    assert refused
