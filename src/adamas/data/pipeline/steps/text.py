"""The step from text to the numbers of its words."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, final

import numpy as np
import polars as pl
from numpy.typing import NDArray

from adamas.arguments import flag, one_of, strict, whole
from adamas.data.pipeline import kinds
from adamas.data.pipeline.plan import Column, Lesson, Plan
from adamas.data.pipeline.rows import Rows, shown
from adamas.data.pipeline.spelling import Lookup
from adamas.data.pipeline.steps.base import Names, Step, distinct, names
from adamas.data.pipeline.steps.categories import commonest
from adamas.data.pipeline.steps.sequences import padded
from adamas.data.pipeline.tallies import Counts
from adamas.data.text.words import UNSPACED_SCRIPTS, word_pattern
from adamas.errors import AdamasError

MAX_COUNTED = 20_000_000
MAX_VOCABULARY = 2_000_000
MAX_NGRAM = 5
_UNKNOWN = 1  # 0 is padding.
_CHARACTERS_AT_ONCE = 1 << 21


@final
@strict
@dataclass(frozen=True, repr=False)
class Tokenize(Step):
    """Each text becomes `length` numbers, for an Embedding: 0 is padding, and 1 an unknown word."""

    columns: Names
    length: int
    most: int | None = 20_000
    """The words and n-grams to know, commonest first. None is all that the training rows have."""
    ngrams: int = 1
    """Each word is followed by the known runs of up to this many words that start with it."""
    unit: str = "word"
    lower: bool = True
    keep: str = "start"
    """Which end of a long text. A short one is padded at the other."""
    unspaced: Names = UNSPACED_SCRIPTS
    """The Unicode scripts in which each character counts as a word, since they are written without spaces."""

    def __post_init__(self) -> None:
        self.settle(
            columns=names("columns", self.columns),
            length=whole("length", self.length),
            most=None if self.most is None else whole("most", self.most),
            ngrams=whole("ngrams", self.ngrams),
            unit=one_of("unit", self.unit, {"word": "word", "character": "character"}),
            lower=flag("lower", self.lower),
            keep=one_of("end to keep", self.keep, {"start": "start", "end": "end"}),
            unspaced=tuple(names("unspaced", self.unspaced)),
        )
        if not self.unspaced or not set(self.unspaced) <= set(UNSPACED_SCRIPTS):
            raise AdamasError(f"unspaced takes some of {UNSPACED_SCRIPTS}, but is {shown(self.unspaced)}.")
        if self.ngrams > MAX_NGRAM:
            raise AdamasError(f"ngrams is {self.ngrams}, past the limit of {MAX_NGRAM}.")

    def extend(self, plan: Plan) -> None:
        dtype = kinds.array_of(pl.Int32(), (self.length,))
        for name, column in plan.pick(self.columns, "text", kinds.is_text).items():
            if name in plan.learned:
                known = distinct("the vocabulary", plan.learned[name])
                plan.put(name, dtype, [column], compute=partial(self._compute, column, Lookup(known)))
                plan.categories[plan.columns[name]] = [None, None, *known]
            else:
                lesson = Lesson((Tokenize, plan.step), self._measure, partial(self._learn, name))
                plan.put(name, dtype, [column], lesson=lesson)

    def _terms(self, texts: pl.Series) -> tuple[list[pl.Series], NDArray[Any]]:
        """For each length of run, the one that starts at each word, or null. Also each word's row."""
        texts = texts.fill_null("").str.normalize("NFC")
        texts = texts.str.to_lowercase() if self.lower else texts
        if self.unit == "word":
            texts = texts.str.replace_all("\N{RIGHT SINGLE QUOTATION MARK}", "'", literal=True)
        lists = texts.str.extract_all(word_pattern(self.unspaced) if self.unit == "word" else r"(?s).")
        owners = np.repeat(np.arange(len(texts)), lists.list.len().to_numpy().astype(np.intp))
        frame = pl.DataFrame({"word": kinds.elements(lists), "row": owners})
        word, row, gap = pl.col("word"), pl.col("row"), " " * (self.unit == "word")
        runs = (
            pl.when(row.shift(-more) == row)
            .then(pl.concat_str([word.shift(-n) for n in range(more + 1)], separator=gap))
            .alias(str(more))
            for more in range(1, self.ngrams)
        )
        return frame.select(word, *runs).get_columns(), owners

    def _measure(self, rows: Rows, inputs: Sequence[pl.Series]) -> Counts:
        first, *rest = (Counts.of(pl.concat(self._terms(part)[0]), MAX_COUNTED) for part in _parts(inputs[0]))
        return sum(rest, first)

    def _learn(self, name: str, counts: Counts) -> list[str]:
        if len(known := commonest(name, counts)[: self.most]) > MAX_VOCABULARY:
            raise AdamasError(
                f"the column {shown(name)} has {len(known):,} words and n-grams, past the limit of "
                f"{MAX_VOCABULARY:,}. Keep the commonest with most=."
            )
        return known.to_list()

    def _compute(self, column: Column, lookup: Lookup, rows: Rows) -> pl.Series:
        return kinds.as_series(
            np.concatenate([self._numbers(p, lookup) for p in _parts(rows.frame[column.key])])
        )

    def _numbers(self, texts: pl.Series, lookup: Lookup) -> NDArray[Any]:
        terms, owners = self._terms(texts)
        numbers = np.stack([(lookup.places(each) + 2).fill_null(0).to_numpy() for each in terms], axis=1)
        np.maximum(numbers[:, 0], _UNKNOWN, out=numbers[:, 0])
        is_known = numbers > 0
        lengths = np.bincount(owners, is_known.sum(axis=1), len(texts)).astype(np.intp)
        return padded(numbers[is_known], lengths, self.length, keeps_end=self.keep == "end")


def _parts(texts: pl.Series) -> list[pl.Series]:
    """Words take many times the memory of their text."""
    ends = texts.str.len_bytes().fill_null(0).cast(pl.Int64).cum_sum().to_numpy() // _CHARACTERS_AT_ONCE
    cuts = [0, *(np.flatnonzero(np.diff(ends)) + 1).tolist(), len(texts)]
    return [texts[start:stop] for start, stop in pairwise(cuts)]
