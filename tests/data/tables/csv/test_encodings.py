"""Text that is not UTF-8."""

import lzma
import sys

import pytest

from adamas.errors import AdamasError, DataWarning

WESTERN = ["£5 each", "café", "°C", "µm", "Größe", "it\u2019s", "informação", "½", "São Paulo", "à"]


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        *(("cp1252", [word]) for word in WESTERN),
        ("cp1251", ["Москва", "Казань"]),
        ("cp932", ["東京", "大阪府", "ポスト"]),
        ("gb18030", ["北京", "上海市"]),
        ("gb18030", ["男", "女"]),
    ],
    ids=ascii,
)
def test_a_code_page_is_detected_among_digits_and_repeats(read, encoding, words):
    content = "n,x\n" + "".join(f"{n},{word}\n" for n, word in enumerate(words * 100))
    with pytest.warns(DataWarning, match="Not UTF-8, so read as"):
        assert read(content.encode(encoding))["x"].to_list() == words * 100


@pytest.mark.filterwarnings("ignore::adamas.errors.DataWarning")
@pytest.mark.parametrize("encoding", ["utf-8", "cp1251"])
def test_the_first_letter_beyond_ascii_may_come_late(read, encoding):
    content = "n,x\n" + f"1,{'a' * 1000}\n" * 1200 + "2,Москва\n"
    assert read(content.encode(encoding))["x"][-1] == "Москва"


@pytest.mark.parametrize("padding", range(3))
def test_utf8_survives_a_sample_that_ends_inside_a_character(read, padding):
    cell = "a" * padding + "東" * 50_000
    assert read(f"n,x\n1,{cell}\n")["x"].to_list() == [cell]


@pytest.mark.parametrize("word", ["BMW\u2019s", "MZé", "ID3é", "OTTO\u2019s", "GIF89aé"], ids=ascii)
def test_utf8_is_not_taken_for_a_binary_format(read, word):
    assert read(f"n,x\n1,{word}\n")["x"].to_list() == [word]


def test_a_character_that_is_cut_short_is_an_error(read):
    content = "n,x\n" + "".join(f"1,東京{n}\n" for n in range(100)) + "2,大"
    with pytest.raises(AdamasError, match="line 102 has bytes that are not UTF-8"):
        read(content.encode()[:-1] + b"\n")


def test_a_late_bad_byte_is_an_error_with_its_line(read):
    with pytest.raises(AdamasError, match=r"line 30002 has bytes that are not UTF-8.*--encoding"):
        read(("n,x\n" + "1,café\n" * 30_000).encode() + b"2,caf\xe9\n")


def test_a_python_without_lzma_says_to_unpack_the_file(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "lzma", None)
    with pytest.raises(AdamasError, match=r"lacks the module lzma.*Unpack it"):
        read(lzma.compress(b"a,b\n1,2\n"))


@pytest.mark.parametrize("damaged", ["今天".encode()[:-1], "Größe".encode("cp1252")])
def test_one_damaged_word_in_utf8_is_an_error_and_garbles_no_other(read, damaged):
    with pytest.raises(AdamasError, match="line 4 has bytes that are not UTF-8"):
        read("a,b\n1,Zürich\n2,朋友\n3,".encode() + damaged + b"\n4,x\n")
