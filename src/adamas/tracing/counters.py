"""Counting steps, and the scalars that change from one step to the next."""

import array
from abc import ABC, abstractmethod

import numpy as np

from adamas.devices.base import Array

_STEPS_AHEAD = 256


class StepCounter(ABC):
    """Counts steps, and computes the scalars that follow from the count, such as the learning rate.

    A program receives those in arrays with an entry for each step, so a new value compiles nothing.
    """

    def __init__(self, dtypes: tuple[str, ...]) -> None:
        self.dtypes = dtypes
        """The type of each scalar. Each has 4 bytes."""
        self._words = array.array("q", bytes(8 * (3 + len(self.dtypes) * _STEPS_AHEAD)))
        """The count, the steps that have been computed ahead, and their scalars, all for native code."""
        self.forget_ahead()

    @property
    def count(self) -> int:
        return self._words[0]

    @count.setter
    def count(self, count: int) -> None:
        self._words[0] = count

    def forget_ahead(self) -> None:
        """Call this when anything but the count changes the scalars."""
        self._ahead: tuple[int, int, list[Array]] = 0, 0, []
        self._words[2] = 0

    @abstractmethod
    def compute(self, steps: range) -> list[Array]:
        """Return, for each scalar, its value at each of these steps."""

    def upcoming(self, steps: int, *, claim: bool = False) -> list[Array]:
        """Return the scalars of the next steps. They are computed ahead, for callers that take one step.

        With `claim`, count the steps at once, so that no other thread gets the same ones.
        """
        start, stop, arrays = self._ahead
        count = self._words[0]
        if claim:
            self._words[0] = count + steps  # Python switches threads only at calls and in loops.
        if steps > _STEPS_AHEAD:
            return self.compute(range(count, count + steps))
        if count < start or count + steps > stop:
            start, stop = count, count + _STEPS_AHEAD
            arrays = self.compute(range(start, stop))
            self._ahead = start, stop, arrays
            words = np.concatenate(
                [[start, stop], *(each.view(np.uint32) for each in arrays)], dtype=np.int64
            )
            self._words[1:] = array.array("q", words.tobytes())  # No other thread can see half of this.
        wanted = slice(count - start, count - start + steps)
        return [each[wanted] for each in arrays]

    def native_views(self, scalar: int) -> tuple[Array, Array]:
        """Return the memory in which native code finds the count, and one scalar's values."""
        words = np.frombuffer(self._words, np.int64)
        return words, words[3 + scalar * _STEPS_AHEAD :]
