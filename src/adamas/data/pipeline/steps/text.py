"""The step that turns text into the numbers of its words."""

from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from adamas.arguments import flag, whole_number
from adamas.data.pipeline import dtypes
from adamas.data.pipeline.chunk import Chunk
from adamas.data.pipeline.columns import ColumnGraph, Estimator
from adamas.data.pipeline.lookup import Vocabulary
from adamas.data.pipeline.messages import shown
from adamas.data.pipeline.steps.base import (
    Names,
    Step,
    check_distinct,
    check_names,
    choice,
    or_none,
    public_step,
)
from adamas.data.pipeline.steps.categories import checked_counts
from adamas.data.pipeline.steps.sequences import pad_rows
from adamas.data.statistics import Counts
from adamas.data.tables.casts import elements
from adamas.data.text.words import UNSPACED_SCRIPTS, word_pattern
from adamas.errors import AdamasError

MAX_COUNTED = 20_000_000
MAX_VOCABULARY = 2_000_000
MAX_NGRAM = 5
_PADDING, _UNKNOWN, _FIRST_TOKEN = range(3)
_BYTES_AT_ONCE = 1 << 21


@public_step
class Tokenize(Step):
    """Replace each text with an array of shape (length,) that numbers its words, for an `Embedding`.

    0 is padding and 1 is an unknown word. The vocabulary follows, the commonest first.

    Args:
        columns: The columns of text. Each gets its own vocabulary.
        length: The number of tokens to give for each text.
        most: How many words and n-grams to know. None is all that the training rows have.
        ngrams: Each word is followed by the known n-grams, of up to this many words, that start with it.
        unit: "word" or "character".
        lower: Whether to put the text in lower case first.
        keep: Which end of a long text to keep, "start" or "end". A short one is padded at the other end.
        unspaced: The Unicode scripts that are written without spaces, in which each character is a word.

    Example:
        >>> reviews = {"text": ["Good film", "Not good"]}
        >>> pipeline = ad.data.Pipeline([ad.data.Tokenize("text", 4)]).fit(reviews)
        >>> pipeline.categories("text")
        [None, None, 'good', 'film', 'not']
        >>> pipeline.transform({"text": ["not so good"]}).collect()["text"].to_list()
        [[4, 1, 2, 0]]
    """

    columns: Names
    length: int
    most: int | None = 20_000
    ngrams: int = 1
    unit: str = "word"
    lower: bool = True
    keep: str = "start"
    unspaced: Names = UNSPACED_SCRIPTS

    def __post_init__(self) -> None:
        self._check(
            columns=check_names,
            length=whole_number,
            most=or_none(whole_number),
            ngrams=whole_number,
            lower=flag,
        )
        self._check(unit=choice("unit", "word", "character"), keep=choice("end to keep", "start", "end"))
        self._check(unspaced=lambda argument, scripts: tuple(check_names(argument, scripts)))
        if not self.unspaced or not set(self.unspaced) <= set(UNSPACED_SCRIPTS):
            raise AdamasError(f"unspaced takes some of {UNSPACED_SCRIPTS}, but is {shown(self.unspaced)}.")
        if self.ngrams > MAX_NGRAM:
            raise AdamasError(f"ngrams is {self.ngrams}, past the limit of {MAX_NGRAM}.")

    def add_columns(self, graph: ColumnGraph) -> None:
        dtype = dtypes.array_of(pl.Int32(), (self.length,))
        for name, column in graph.select(self.columns, "text", dtypes.is_text).items():
            if name in graph.learned:
                terms = check_distinct("the vocabulary", graph.learned[name])
                tokens = graph.put(name, dtype, [column], compute=partial(self._compute, Vocabulary(terms)))
                graph.categories[tokens] = [*[None] * _FIRST_TOKEN, *terms]
            else:
                estimator = Estimator((Tokenize, graph.step), self._measure, self._learn)
                graph.put(name, dtype, [column], estimator=estimator)

    def _split(self, texts: pl.Series) -> tuple[list[pl.Series], NDArray[Any]]:
        """Return, for each n, the n-gram that starts at each word (or null), and also each word's row."""
        texts = texts.fill_null("").str.normalize("NFC")
        if self.lower:
            texts = texts.str.to_lowercase()
        if self.unit == "word":
            texts = texts.str.replace_all("\N{RIGHT SINGLE QUOTATION MARK}", "'", literal=True)
            words, separator = texts.str.extract_all(word_pattern(self.unspaced)), " "
        else:
            words, separator = texts.str.extract_all(r"(?s)."), ""
        rows = np.repeat(np.arange(len(texts)), words.list.len().to_numpy().astype(np.intp))
        word, row = pl.col("word"), pl.col("row")
        ngrams = [word]
        for n in range(2, self.ngrams + 1):
            joined = pl.concat_str([word.shift(-ahead) for ahead in range(n)], separator=separator)
            ngrams.append(pl.when(row.shift(1 - n) == row).then(joined).alias(f"{n}-gram"))
        return pl.DataFrame({"word": elements(words), "row": rows}).select(ngrams).get_columns(), rows

    def _measure(self, texts: pl.Series) -> Counts:
        first, *rest = (Counts.of(pl.concat(self._split(part)[0]), MAX_COUNTED) for part in _slices(texts))
        return sum(rest, first)

    def _learn(self, name: str, counts: Counts) -> list[str]:
        terms = checked_counts(name, counts)["value"][: self.most]
        if len(terms) > MAX_VOCABULARY:
            raise AdamasError(
                f"the column {shown(name)} has {len(terms):,} words and n-grams, past the limit of "
                f"{MAX_VOCABULARY:,}. Keep the commonest with most=."
            )
        return terms.to_list()

    def _compute(self, vocabulary: Vocabulary, chunk: Chunk, texts: pl.Series) -> pl.Series:
        return dtypes.from_numpy(np.concatenate([self._encode(part, vocabulary) for part in _slices(texts)]))

    def _encode(self, texts: pl.Series, vocabulary: Vocabulary) -> NDArray[Any]:
        ngrams, rows = self._split(texts)
        codes = [(vocabulary.indices(terms) + _FIRST_TOKEN).fill_null(_PADDING) for terms in ngrams]
        tokens = np.stack([column.to_numpy() for column in codes], axis=1)
        # An unknown word gets a token, but an unknown longer n-gram is left out.
        np.maximum(tokens[:, 0], _UNKNOWN, out=tokens[:, 0])
        is_kept = tokens != _PADDING
        lengths = np.bincount(rows, is_kept.sum(axis=1), len(texts)).astype(np.intp)
        return pad_rows(tokens[is_kept], lengths, self.length, keep_end=self.keep == "end")


def _slices(texts: pl.Series) -> list[pl.Series]:
    """Cut texts into slices of about 2 MiB, since their words take many times that memory."""
    slice_numbers = texts.str.len_bytes().fill_null(0).cast(pl.Int64).cum_sum().to_numpy() // _BYTES_AT_ONCE
    cuts = [0, *(np.flatnonzero(np.diff(slice_numbers)) + 1).tolist(), len(texts)]
    return [texts[start:stop] for start, stop in pairwise(cuts)]
