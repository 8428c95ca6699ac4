"""Turning reviews and books into arrays of token numbers, for the text examples."""

import csv
import gzip
import re
from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np

REVIEWS = "a folder with imdb_train.csv.gz and imdb_test.csv.gz, which have the columns text and label"
BOOK = "a plain text file, such as Nietzsche's works"
WORDS = 20_000
_RARE = 1  # 0 is padding.


def raw_reviews(folder: Path, name: str, rows: int | None) -> tuple[list[str], np.ndarray]:
    """Return the "train" or the "test" reviews in a random order, with their labels."""
    with gzip.open(folder / f"imdb_{name}.csv.gz", "rt", encoding="utf-8", newline="") as file:
        records = list(csv.DictReader(file))
    records = [records[i] for i in np.random.default_rng(0).permutation(len(records))[:rows]]
    texts = [record["text"].replace("<br />", " ") for record in records]
    return texts, np.array([int(record["label"]) for record in records])


def reviews(folder: Path, rows: int | None) -> list[tuple[list[list[int]], np.ndarray]]:
    """Return the training and the test reviews with their labels. Words are numbered by frequency."""
    raw = (raw_reviews(folder, name, rows) for name in ("train", "test"))
    splits = [([re.findall(r"[\w']+", text.lower()) for text in texts], y) for texts, y in raw]
    common = Counter(word for text in splits[0][0] for word in text).most_common(WORDS - 2)
    numbers = {word: number for number, (word, _) in enumerate(common, 2)}
    return [([[numbers.get(word, _RARE) for word in text] for text in texts], y) for texts, y in splits]


def with_bigrams(
    train: list[list[int]], test: list[list[int]]
) -> tuple[list[list[int]], list[list[int]], int]:
    """Append to each review its word pairs that occur in training. Also return the vocabulary's size."""
    pairs = dict.fromkeys(pair for text in train for pair in pairwise(text))
    numbers = {pair: number for number, pair in enumerate(pairs, WORDS)}
    train, test = (
        [text + [numbers[pair] for pair in pairwise(text) if pair in numbers] for text in texts]
        for texts in (train, test)
    )
    return train, test, WORDS + len(numbers)


def padded(texts: list[list[int]], length: int) -> np.ndarray:
    """Return the last `length` tokens of each text, padded on the left with zeros."""
    rows = np.zeros((len(texts), length), np.int32)
    for row, text in zip(rows, texts, strict=True):
        row[length - len(text[-length:]) :] = text[-length:]
    return rows


def characters(path: Path) -> tuple[np.ndarray, int]:
    """Return the number of each character of a book, in lower case, and the alphabet's size."""
    book = path.read_text(encoding="utf-8", errors="replace")  # Old books are in all sorts of encodings.
    alphabet, numbers = np.unique(list(book.lower()), return_inverse=True)
    return numbers.astype(np.int32), len(alphabet)


def passages(path: Path, rows: int | None) -> tuple[np.ndarray, np.ndarray, int]:
    """Return a window of 40 characters from every third one, the next characters, and the alphabet's size."""
    numbers, count = characters(path)
    windows = np.lib.stride_tricks.sliding_window_view(numbers, 41)[::3][:rows]
    return windows[:, :-1], windows[:, -1], count
