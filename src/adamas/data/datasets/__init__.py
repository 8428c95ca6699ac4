"""Well-known image data sets, by name.

`idx` and `cifar` read the two file formats, with the help of `reading`. The files come from `download`, or
from a user's folder, which `folders` searches.
"""

import os
from pathlib import Path

from adamas.data.datasets import idx
from adamas.data.datasets.reading import Split
from adamas.destinations import as_path
from adamas.errors import AdamasError

__all__ = ["load"]

NAMES = ("mnist-sample", "mnist", "fashion-mnist", "cifar10")

_SAMPLE_FOLDER = Path(__file__).with_name("mnist_sample")
_TORCHVISION_NAMES = {"mnist": "MNIST", "fashion-mnist": "FashionMNIST"}


def load(name: str, folder: str | os.PathLike[str] | None = None) -> tuple[Split, Split]:
    """Load a well-known data set of labelled images.

    Args:
        name: "mnist-sample" (5,000 digits that ship with Adamas), "mnist", "fashion-mnist" or "cifar10".
        folder: The folder that holds the published files. Without it, they are downloaded once, into the
            cache.

    Returns:
        `(x_train, y_train), (x_test, y_test)`. Images are uint8, of shape (rows, height, width, channels).
        Labels are int64 from 0 to 9, of shape (rows,). The arrays are contiguous, and may be changed.

    Example:
        >>> (x_train, y_train), (x_test, y_test) = ad.data.datasets.load("mnist-sample")
        >>> x_train.shape, y_test.shape
        ((4000, 28, 28, 1), (1000,))
    """
    if not isinstance(name, str) or name not in NAMES:
        raise AdamasError(f"There is no data set named {name!r}. The known ones are {', '.join(NAMES)}.")
    if name == "mnist-sample":
        if folder is not None:
            raise AdamasError(
                f"mnist-sample ships with Adamas and takes no folder, but {folder} was given. "
                "Leave the folder out, or ask for mnist to read the files in it."
            )
        return idx.read({file: _SAMPLE_FOLDER / file for file in idx.FILES})

    from adamas.data.datasets import cifar, download  # The sample need not wait for tarfile and hashlib.

    if folder is None:
        with download.fetch(name) as files:
            return cifar.read(files) if name == "cifar10" else idx.read(files)
    path = as_path(folder, "a folder")
    if name == "cifar10":
        return cifar.read(cifar.find(path))
    return idx.read(idx.find(path, _TORCHVISION_NAMES[name]))
