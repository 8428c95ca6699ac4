"""The native scanner against Python's `csv` and `float`, and on bytes that are no table."""

import contextlib
import csv
import random
import struct
import warnings
from decimal import Decimal, localcontext

import numpy as np
import polars as pl
import pytest

from adamas.data import read_table
from adamas.data.tables.csv import chunks
from adamas.errors import AdamasError, DataWarning
from adamas.kernels.cpu.data.csv import MARGIN


def any_float(rng):
    number = struct.unpack("d", rng.randbytes(8))[0]
    return number if np.isfinite(number) else 0.0


def near_a_tie(rng):
    low = rng.uniform(1, 10) * 10.0 ** rng.randint(-30, 30)
    with localcontext(prec=200):
        return f"{(Decimal(low) + Decimal(np.nextafter(low, np.inf))) / 2:.{rng.randint(15, 21)}e}"


NUMBERS = [
    lambda rng: f"{rng.uniform(-1000, 1000):.3f}",
    lambda rng: f"{rng.gauss(0, 0.002):.{rng.randint(1, 7)}f}",
    lambda rng: f"{rng.gauss(0, 10 ** rng.randint(0, 12)):.{rng.randint(0, 12)}f}",
    lambda rng: repr(rng.random()),
    lambda rng: repr(any_float(rng)),
    lambda rng: f"{rng.gauss(0, 1):.18e}",
    lambda rng: f"{rng.randint(0, 999)}e{rng.randint(-8, 2)}",
    lambda rng: rng.choice(
        ["-0.0", "5.", ".5", "-.5", "+1.5", "0e999", "1e-400", "1E+22", "1e23", "0", "00.5"]
    ),
    near_a_tie,
]


@pytest.mark.parametrize(("decimal", "chunk_bytes"), [(".", 1 << 20), (".", 3000), (",", 20_000)])
def test_floats_have_pythons_bits(tmp_path, monkeypatch, decimal, chunk_bytes):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", chunk_bytes)
    rng = random.Random(chunk_bytes)
    rows = [[make(rng) for make in [*NUMBERS, rng.choice(NUMBERS)]] for _ in range(2001)]
    (path := tmp_path / "a.csv").write_text("\n".join(map(";".join, rows)).replace(".", decimal))
    got = read_table(path).collect().to_numpy()
    expected = np.array([[float(cell) for cell in row] for row in rows])
    assert np.array_equal(got.view(np.uint64), expected.view(np.uint64))


def test_only_numbers_are_read_as_numbers(tmp_path):
    rng = random.Random(0)
    words = sorted(
        {
            "".join(rng.choices("0012345678" * 3 + "9999...--+e/:", k=rng.randint(1, 21)))
            for _ in range(20_000)
        }
    )
    chunk = chunks.Chunk()
    chunk.text = np.frombuffer(bytes(MARGIN) + ",".join(words).encode() + bytes(MARGIN), np.uint8)
    ends = MARGIN - 1 + np.cumsum([0, *(len(word) + 1 for word in words)])
    chunk.bounds = np.stack([ends[:-1], ends[1:]], axis=1).astype(np.uint32)
    (values,), _ = chunk.numbers([0], ".")
    read = {word: value for word, value in zip(words, values.tolist(), strict=True) if value != np.inf}
    assert len(read) > 1000
    assert all(float(word).hex() == value.hex() for word, value in read.items())
    assert not [word for word in read if word.isdecimal() and word != str(int(word))]


@pytest.mark.parametrize("seed", range(15))
def test_cells_are_those_of_pythons_csv(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(chunks, "CHUNK_BYTES", rng.choice([1, 7, 63, 64, 65, 500, 1 << 20]))
    delimiter, names = rng.choice(",;\t"), [f"c{n}" for n in range(rng.randint(2, 16))]
    letters = [*'ab1.,;\t"\r\n é', "\r\n", "\U0001f600", "long stretch " * 6]

    def cell():
        return "".join(rng.choices(letters, k=rng.randint(0, 5))).strip(" \t")

    rows = [[str(number), *(cell() for _ in names[1:])] for number in range(12)]
    with (path := tmp_path / "a.csv").open("w", newline="", encoding="utf-8") as file:
        quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        csv.writer(file, delimiter=delimiter, quoting=quoting).writerows([names, *rows])
    table = read_table(path, types=dict.fromkeys(names, pl.String)).collect()
    assert table.fill_null("").rows() == list(map(tuple, rows))


@pytest.mark.slow
def test_any_bytes_give_a_table_or_our_error_and_stay_in_their_buffers(tmp_path, monkeypatch):
    guards = []

    def guarded_buffer(self, purpose, count, dtype):
        memory = np.full(count * np.dtype(dtype).itemsize + 128, 0xA5, np.uint8)
        guards.extend([memory[:64], memory[-64:]])
        return memory[64:-64].view(dtype)

    monkeypatch.setattr(chunks.Chunk, "buffer", guarded_buffer)
    rng, path, tables = random.Random(0), tmp_path / "a.csv", 0
    letters = [bytes([byte]) for byte in b',,,;\t  ""\r\n\n\n0119.-e#a\0\xff\xc3']
    for _ in range(250):
        monkeypatch.setattr(chunks, "CHUNK_BYTES", rng.choice([5, 64, 1000]))
        head = rng.choice([b"", b"a\n", b"a,b\n1,2\n", b"a b\n1 2\n"])
        path.write_bytes(head + b"".join(rng.choices(rng.sample(letters, 4), k=rng.choice([3, 12, 100]))))
        with contextlib.suppress(AdamasError), warnings.catch_warnings(action="ignore", category=DataWarning):
            read_table(path, delimiter=rng.choice([None, ",", " "])).collect()
            tables += 1
    assert tables > 30
    assert all((guard == 0xA5).all() for guard in guards)
