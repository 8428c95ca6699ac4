import os
import sys
from pathlib import Path

import polars as pl
import pytest

import adamas as ad
from adamas.data.images.folders import is_images
from adamas.errors import DataWarning

pytestmark = pytest.mark.filterwarnings("error::adamas.errors.DataWarning")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs links and names of any bytes")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


def listed(source):
    return [(Path(path).as_posix(), *rest) for path, *rest in ad.data.read_images(source).collect().rows()]


def test_class_folders_give_labels_in_sorted_order_and_hidden_files_go_quietly():
    make("d/dog/b.PNG", "d/dog/a/z.jpg", "d/Emu/1.jpg", "d/cafe\u0301/1.jpg")
    make("d/.DS_Store", "d/dog/._b.PNG", "d/__MACOSX/dog/b.png", "d/.cache/1.png")
    assert listed(Path("d")) == [
        ("d/Emu/1.jpg", "Emu"),
        ("d/cafe\u0301/1.jpg", "caf\u00e9"),
        ("d/dog/a/z.jpg", "dog"),
        ("d/dog/b.PNG", "dog"),
    ]


def test_a_flat_folder_a_glob_and_a_list_give_paths_alone():
    make("d/b.png", "d/a[1].png", "d/a1.png")
    assert (
        listed("d") == listed("d/*") == listed("**/*.png") == [("d/a1.png",), ("d/a[1].png",), ("d/b.png",)]
    )
    assert listed(["d/b.png", "d/a[1].png", "d/b.png"]) == [("d/b.png",), ("d/a[1].png",), ("d/b.png",)]


def test_strays_and_empty_classes_are_named_in_one_warning():
    make("d/cat/1.png", "d/cat/Thumbs.db", "d/README", "d/loose.png", "d/dog/.keep")
    with pytest.warns(DataWarning) as caught:
        assert listed("d") == [("d/cat/1.png", "cat")]
    (warning,) = caught
    assert all(name in str(warning.message) for name in ("Thumbs.db", "README", "loose.png", "dog"))


@linux_only
def test_links_are_followed_but_not_round_in_circles():
    make("d/cat/1.png", "elsewhere/2.png")
    links = {"d/dog": "../elsewhere", "d/cat/up": "../..", "d/cat/same": ".", "d/cat/me.png": "me.png"}
    for link, target in links.items():
        Path(link).symlink_to(target)
    with pytest.warns(DataWarning, match="d/cat/same, d/cat/up"):
        assert listed("d") == [("d/cat/1.png", "cat"), ("d/cat/me.png", "cat"), ("d/dog/2.png", "dog")]
    assert is_images("d")
    assert listed("d/**/*.png") == [("d/cat/1.png",), ("d/dog/2.png",)]


@linux_only
def test_a_name_that_is_not_utf8_is_named():
    name = os.fsdecode(b"d/caf\xe9.png")
    make(name, "d/a.png")
    for source in ("d", "d/*", name):
        with pytest.raises(ad.AdamasError, match=r"caf\\xe9.png is not UTF-8.*Rename it"):
            listed(source)


def test_an_image_in_a_format_with_no_decoder_is_no_stray_file():
    make("d/cat/1.png", "d/dog/2.HEIC")
    assert listed("d") == [("d/cat/1.png", "cat"), ("d/dog/2.HEIC", "dog")]


def test_many_images_beside_the_class_folders_are_not_passed_over():
    make("d/1.png", "d/2.png", "d/3.png", "d/more/4.png")
    with pytest.raises(ad.AdamasError, match="3 image files in d lie beside") as caught:
        listed("d")
    assert len(listed(str(caught.value).split('"')[1])) == 4


@pytest.mark.parametrize("parts", [("train", "test"), ("Training", "val", "extra"), ("seg_train",)])
def test_parts_of_a_data_set_are_not_taken_for_classes(parts):
    make(*(f"d/{part}/cat/1.png" for part in parts))
    with pytest.raises(ad.AdamasError, match=f"Read one part, such as d.{parts[0]}"):
        listed("d")


def test_a_train_can_be_a_class():
    make("d/train/1.png", "d/bus/1.png")
    assert [label for _, label in listed("d")] == ["bus", "train"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("gone", "No file or folder is called gone"),
        ("notes", r"found none.*a\.pdf"),
        (["d", "d/cat/1.png"], "no label"),
        ([], "empty"),
        (3, "got int"),
    ],
)
def test_sources_without_a_clear_meaning_are_refused(source, message):
    make("d/cat/1.png", "notes/a.pdf")
    with pytest.raises(ad.AdamasError, match=message):
        listed(source)


def test_images_are_told_from_tables():
    make("d/cat/1.png", "d/dog/1.png", "d/labels.csv", "t/a.parquet", "t/b.parquet", "t/plot.png")
    make("w/a.xlsx", "w/b.xlsx", "w/plot.png")
    assert not is_images("w")
    assert all(map(is_images, ["d", Path("d/cat"), "d/*/*.png", ["d/cat/1.png"], "gone.jpg"]))
    assert not any(map(is_images, ["t", "d/labels.csv", "gone", [], [[1.0]], pl.DataFrame(), "x" * 9999]))
