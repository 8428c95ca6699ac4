"""The form in which every data set is returned."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from adamas.errors import AdamasError

Split: TypeAlias = tuple[NDArray[np.uint8], NDArray[np.int64]]
"""Images of shape (rows, height, width, channels), and a label for each."""

CLASSES = 10


def checked_labels(stored: NDArray[np.uint8], source: str) -> NDArray[np.int64]:
    """A file's labels as int64, because bytes would wrap round in a user's arithmetic."""
    if (outside := np.flatnonzero(stored >= CLASSES)).size:
        row = outside[0]
        raise AdamasError(
            f"Row {row:,} of {source} has label {stored[row]}, but labels 0 to {CLASSES - 1} were expected. "
            "The file is damaged, or belongs to another data set."
        )
    return stored.astype(np.int64)
