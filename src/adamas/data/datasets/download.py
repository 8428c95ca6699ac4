"""Fetching the published files of a data set, once, into the cache."""

import hashlib
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from adamas.errors import AdamasError
from adamas.files import cache_folder


@dataclass(frozen=True)
class PublishedFiles:
    """Addresses that serve the same files, in the order to try them, and each file's SHA-256."""

    mirrors: tuple[str, ...]
    checksums: Mapping[str, str]


SOURCES = {
    "mnist": PublishedFiles(
        (
            "https://storage.googleapis.com/cvdf-datasets/mnist/",
            "https://ossci-datasets.s3.amazonaws.com/mnist/",
        ),
        {
            "train-images-idx3-ubyte.gz": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            "train-labels-idx1-ubyte.gz": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
            "t10k-images-idx3-ubyte.gz": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            "t10k-labels-idx1-ubyte.gz": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        },
    ),
    "fashion-mnist": PublishedFiles(
        (
            "https://storage.googleapis.com/tensorflow/tf-keras-datasets/",
            "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
        ),
        {
            "train-images-idx3-ubyte.gz": "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
            "train-labels-idx1-ubyte.gz": "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
            "t10k-images-idx3-ubyte.gz": "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            "t10k-labels-idx1-ubyte.gz": "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
        },
    ),
    "cifar10": PublishedFiles(
        ("https://www.cs.toronto.edu/~kriz/", "https://cave.cs.toronto.edu/kriz/"),
        {"cifar-10-binary.tar.gz": "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"},
    ),
}

_TIMEOUT_SECONDS = 15


@contextmanager
def fetch(name: str) -> Iterator[dict[str, Path]]:
    """Give the path of an intact copy of each of a data set's files, valid until the block ends.

    What the cache cannot take goes to a temporary folder.
    """
    cache = cache_folder() / "datasets" / name
    with ExitStack() as cleanup:
        files = {}
        for file, checksum in SOURCES[name].checksums.items():
            if _is_intact(cache / file, checksum):
                files[file] = cache / file
                continue
            try:
                files[file] = _download(name, file, cache)
            except OSError:
                files[file] = _download_outside_cache(name, file, cleanup)
        yield files


def _is_intact(path: Path, checksum: str) -> bool:
    """Check a cached file without Pooch, which is slow to import."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == checksum
    except OSError:
        return False


def _download_outside_cache(name: str, file: str, cleanup: ExitStack) -> Path:
    try:
        folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="adamas-"))
        return _download(name, file, Path(folder))
    except OSError as error:
        raise AdamasError(
            f"Cannot store {file} in {cache_folder()} or in a temporary folder: {error.strerror or error}. "
            "Set ADAMAS_CACHE to a writable folder with room for it."
        ) from None


def _download(name: str, file: str, folder: Path) -> Path:
    """Download one file. Raise `OSError` if the folder is at fault, and `AdamasError` if the mirrors are."""
    import pooch
    from requests import RequestException  # Pooch passes its HTTP library's errors on.

    source = SOURCES[name]
    checksum = source.checksums[file]
    downloader = pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS, chunk_size=2**16)
    failures = []
    for mirror in source.mirrors:
        url = mirror + file
        try:
            return Path(pooch.retrieve(url, f"sha256:{checksum}", file, folder, downloader=downloader))
        except RequestException as error:
            if error.response is None:
                failures.append(f"  {url}: the connection failed ({type(error).__name__})")
            else:
                failures.append(f"  {url}: HTTP {error.response.status_code} {error.response.reason}")
        except ValueError:
            failures.append(f"  {url}: what came does not have the expected SHA-256 checksum, {checksum}")
    lines = [
        f"Could not download {name}.",
        *failures,
        "If you have the files, name their folder with --data on the command line or folder= in Python. "
        "Or use mnist-sample, which needs no download.",
    ]
    raise AdamasError("\n".join(lines))
