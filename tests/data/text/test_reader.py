import gzip
from pathlib import Path

import polars as pl
import pytest

import adamas as ad
from adamas.data.text import reader
from adamas.errors import DataWarning

pytestmark = pytest.mark.filterwarnings("error::adamas.errors.DataWarning")
LINES = ["Un café, “noir”", "", '  a "quote"\tand €5 ', "NA"]
CLEAN = "\n".join(LINES) + "\n"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content)
    return name


def read(source, **options):
    return ad.data.read_text(source, **options).collect()["text"].to_list()


@pytest.mark.parametrize("block", [3, 1 << 20])
@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN[:-1].encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16-be"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("\n", "\r").encode(),
        gzip.compress(CLEAN.encode("utf-16"), mtime=0),
    ],
    ids=["clean", "unended", "bom", "utf-16", "utf-16 crlf", "cr", "gzip"],
)
def test_files_as_people_save_them_read_as_the_clean_one(content, block, monkeypatch):
    monkeypatch.setattr(reader, "_BLOCK_CHARACTERS", block)
    assert read(write("d/a.txt", content)) == LINES
    assert read("d") == [CLEAN[:-1]]


def test_windows_1252_is_recognised_however_late_and_reported_once():
    for name in ("a.txt", "b.txt"):
        write(name, b"plain\n" * 5000 + CLEAN.encode("cp1252"))
    with pytest.warns(DataWarning, match=r"Windows-1252: a\.txt, b\.txt") as caught:
        assert read("*.txt")[-4:] == LINES
    assert len(caught) == 1
    assert read(write("c.txt", "мир".encode("koi8-r")), encoding="koi8-r") == ["мир"]


def test_files_follow_each_other_and_only_line_ends_end_a_line():
    write("a.log", "one\u2028line\x0cstill".encode())
    assert read([write("b", b"first"), write("empty", b""), "*.log"]) == ["first", "one\u2028line\x0cstill"]
    assert read("empty") == []


def test_class_folders_give_a_row_for_each_file(monkeypatch):
    monkeypatch.setattr(reader, "_FILES_PER_FRAME", 2)
    for name, content in {"pos/1.txt": b"good\r\nfilm\r\n", "neg/1.txt": b"", "neg/2.txt": b"bad"}.items():
        write(f"d/{name}", content)
    write("d/README.txt", b"About")
    with pytest.warns(DataWarning, match="README"):
        table = ad.data.read_text("d")
    assert table.collect_schema().names() == ["path", "label", "text"]
    assert table.drop("path").collect().rows() == [("neg", ""), ("neg", "bad"), ("pos", "good\nfilm")]
    assert table.filter(pl.col("text") == "bad").select("path").collect().item() == str(Path("d/neg/2.txt"))
    assert table.select("label").head(2).collect()["label"].to_list() == ["neg", "neg"]
    assert ad.data.split(table, 0.3, stratify="label")[1].select("label").collect().item() == "neg"


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CLEAN.encode() + b"\xff\n", {}, "line 5 has bytes that are not UTF-8"),
        (b"caf\xe9", {"encoding": "utf-8"}, "not UTF-8"),
        (b"a", {"encoding": "klingon"}, "klingon"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", {}, "binary data"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], {}, "truncated"),
    ],
    ids=["damaged", "declared", "unknown", "binary", "truncated"],
)
def test_what_is_not_text_is_refused_at_once(content, options, message):
    with pytest.raises(ad.AdamasError, match=message):
        ad.data.read_text(write("a.txt", content), **options)


def test_a_row_past_the_limit_is_refused():
    write("d/a.txt.gz", gzip.compress(b"short\n" + b"x" * (reader.MAX_CHARACTERS + 1), 1))
    with pytest.raises(ad.AdamasError, match=r"Line 2 of .* limit of 16,777,216"):
        ad.data.read_text("d/a.txt.gz")
    with pytest.raises(ad.AdamasError, match="Name the file itself"):
        ad.data.read_text("d")
