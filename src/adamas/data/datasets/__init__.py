"""Well-known image data sets, by name."""

import os
from pathlib import Path

from adamas.data.datasets.arrays import Split
from adamas.errors import AdamasError

__all__ = ["load"]

NAMES = ("mnist-sample", "mnist", "fashion-mnist", "cifar10")

_SAMPLE_FOLDER = Path(__file__).with_name("mnist_sample")
_TORCHVISION_NAMES = {"mnist": "MNIST", "fashion-mnist": "FashionMNIST"}


def load(name: str, folder: str | os.PathLike[str] | None = None) -> tuple[Split, Split]:
    """Return `(x_train, y_train), (x_test, y_test)` for a data set.

    Images are uint8, of shape (rows, height, width, channels). Labels are int64 from 0 to 9, of shape
    (rows,). The arrays are contiguous and are the caller's to change.

    Args:
        name: "mnist-sample" (5,000 digits that ship with Adamas), "mnist", "fashion-mnist" or "cifar10".
        folder: where the published files are. Without it they are downloaded once, into the cache.
    """
    # Readers are imported on first use, so that `import adamas` does not wait for gzip, tarfile and hashlib.
    from adamas.data.datasets import idx

    if not isinstance(name, str) or name not in NAMES:
        raise AdamasError(f"There is no data set named {name!r}. The known ones are {', '.join(NAMES)}.")
    if name == "mnist-sample":
        if folder is not None:
            raise AdamasError(
                f"mnist-sample ships with Adamas and takes no folder, but {folder} was given. "
                "Leave the folder out, or ask for mnist to read the files in it."
            )
        return idx.read({file: _SAMPLE_FOLDER / file for file in idx.FILES})

    from adamas.data.datasets import cifar, download

    if folder is None:
        with download.fetched(name) as files:
            return cifar.read(files) if name == "cifar10" else idx.read(files)
    path = _as_path(folder)
    if name == "cifar10":
        return cifar.read(cifar.find(path))
    return idx.read(idx.find(path, _TORCHVISION_NAMES[name]))


def _as_path(folder: str | os.PathLike[str]) -> Path:
    if not isinstance(folder, str | os.PathLike) or "\0" in os.fspath(folder):
        raise AdamasError(f"Expected the path of a folder, but got {folder!r}.")
    # Unlike pathlib's, this leaves a name such as ~digits alone when there is no such user.
    return Path(os.path.expanduser(folder))  # noqa: PTH111
