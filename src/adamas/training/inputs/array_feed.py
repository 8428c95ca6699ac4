"""The feed for arrays, which are in memory or in a mapped file."""

from collections.abc import Generator
from dataclasses import replace
from functools import cached_property

import numpy as np

from adamas.data.batch_share import Share
from adamas.errors import AdamasError
from adamas.training.inputs.digests import Digester
from adamas.training.inputs.examples import Examples
from adamas.training.inputs.feed import Feed, Shuffle
from adamas.training.inputs.weighting import WeightMeans, class_weight_table, with_class_weights


class ArrayFeed(Feed):
    """Yields the same arrays in every epoch, and shuffles only their order. A device needs them just once."""

    def __init__(self, examples: Examples, class_weight: object = None) -> None:
        examples = with_class_weights(examples, class_weight_table(examples.objective, class_weight))
        class_weights = examples.class_weights
        if class_weights is not None and not class_weights[examples.rows_in(slice(None))].any():
            raise AdamasError(
                "class_weight is 0 for the class of every row, so there is nothing to train on."
            )
        self._examples = examples
        self._means = WeightMeans([examples])
        self._means.check_not_zero()
        self.objective, self.spec, self.rows = examples.objective, examples.spec, len(examples)

    @cached_property
    def training_examples(self) -> Examples:
        """All of the rows, with their scaled weights."""
        return self._means.scale(self._examples)

    def epoch(self, shuffle: Shuffle, start: int, share: Share) -> Generator[Examples, None, None]:
        examples = self.training_examples
        order = np.arange(len(examples), dtype=np.int64) if examples.order is None else examples.order.copy()
        if shuffle:
            seed, epoch = shuffle
            np.random.default_rng([seed, 1, epoch]).shuffle(order)
        yield replace(examples, order=order[start:])

    def in_order(self, rank: int = 0, ranks: int = 1) -> Generator[Examples, None, None]:
        yield self._examples.section(rank, ranks)

    def digests(self, digester: Digester) -> dict[str, str]:
        examples = self._examples
        return {
            "training data": digester.of_arrays(examples.y, inputs=examples.x),
            "sample weights": digester.of_arrays([examples.weights]),
            "class weights": digester.of_arrays([examples.class_weights]),
        }

    def validation_digest(self, digester: Digester) -> str:
        examples = self._examples
        if examples.order is not None:  # These rows were held out, so the training data's digest covers them.
            return digester.of_arrays([examples.order])
        return digester.of_arrays([*examples.y, examples.weights, None], inputs=examples.x)
