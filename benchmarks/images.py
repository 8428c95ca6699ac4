"""Race the decoding of an image folder against PyTorch's DataLoader, on the same cores.

Each run is in a fresh process, and the contenders alternate. A run makes one pass to start its workers
and fill the page cache, then a timed one, which ends with every batch in the main process as bytes.
The DataLoader has persistent workers, and each run counts the best of several values of num_workers. Its
Dataset does with Pillow what torchvision's ImageFolder, Resize, CenterCrop and PILToTensor do. The
"photographs" are mosaics of enlarged small images with some grain, saved at quality 90.
"""

import io
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from adamas.bench.data import tinted
from adamas.bench.machine import describe_cpu
from adamas.bench.results import Spread
from adamas.bench.workloads import Array
from adamas.devices.cpu.system import thread_count
from benchmarks.harness import alternate, call_in_fresh_process, new_parser, positive_integer, warn_if_too_few

CHECKED_IMAGES = 16
# Cropping before or after resizing moves a picture by a fraction of a pixel.
TOLERANCE = 4.0
CHUNK = 1024


@dataclass(frozen=True)
class ImageWorkload:
    title: str
    side: int
    files_per_core: int
    batch_size: int


WORKLOADS = {
    "png": ImageWorkload("32x32 PNGs", 32, 2048, 128),
    "jpg": ImageWorkload("500x375 JPEGs to 224x224", 224, 160, 16),
}


class ImageFolder:
    def __init__(self, folder: Path, side: int) -> None:
        self.samples = [(str(path), int(path.parent.name)) for path in sorted(folder.glob("*/*"))]
        self.side = side

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Array, int]:
        path, label = self.samples[index]
        with open(path, "rb") as file:  # noqa: PTH123 (pathlib would slow the peer.)
            image = Image.open(file).convert("RGB")
        if image.size != (self.side, self.side):
            size = [self.side * length // min(image.size) for length in image.size]
            left, top = (round((length - self.side) / 2) for length in size)
            image = image.resize(size, Image.Resampling.BILINEAR)
            image = image.crop((left, top, left + self.side, top + self.side))
        return np.array(image), label


def adamas_passes(folder: Path, workload: ImageWorkload) -> dict[str, Callable[[], Iterable[Array]]]:
    from adamas.data.images.decoding import decode
    from adamas.data.images.folders import read_images

    paths = read_images(folder).collect()["path"].to_list()

    def one_pass() -> Iterable[Array]:
        for start in range(0, len(paths), CHUNK):
            pixels, failures = decode(paths[start : start + CHUNK], (workload.side, workload.side))
            if failures:
                sys.exit(next(iter(failures.values())))
            yield pixels

    return {f"{thread_count()} workers": one_pass}


def torch_passes(folder: Path, workload: ImageWorkload) -> dict[str, Callable[[], Iterable[Array]]]:
    from torch.utils.data import DataLoader

    def one_pass(loader: DataLoader) -> Iterable[Array]:
        return (images.numpy() for images, _ in loader)

    dataset, cores = ImageFolder(folder, workload.side), thread_count()
    return {
        f"num_workers={count}": partial(
            one_pass,
            DataLoader(dataset, workload.batch_size, num_workers=count, persistent_workers=count > 0),
        )
        for count in sorted({cores - 1 if cores > 2 else 0, cores, 2 * cores})
    }


CONTENDERS = {"adamas": adamas_passes, "torch": torch_passes}


def measure(name: str, root: str) -> dict[str, tuple[float, str]]:
    """Return each workload's best images per second with its setting, and save some pixels to compare."""
    best = {}
    for key, workload in WORKLOADS.items():
        rates = []
        for setting, one_pass in CONTENDERS[name](Path(root, key), workload).items():
            for index, batch in enumerate(one_pass()):
                if index == 0:
                    np.save(Path(root, f"{name}-{key}.npy"), batch[:CHECKED_IMAGES])
            started = time.perf_counter()
            images = sum(len(batch) for batch in one_pass())
            rates.append((images / (time.perf_counter() - started), setting))
        best[key] = max(rates)
    return best


def photograph(tiles: Array, random: np.random.Generator) -> Image.Image:
    mosaic = np.vstack([np.hstack(tiles[random.integers(len(tiles), size=4)]) for _ in range(3)])
    enlarged = np.array(Image.fromarray(mosaic).resize((500, 375), Image.Resampling.BICUBIC))
    return Image.fromarray((enlarged + random.normal(0, 4, (375, 500, 1))).clip(0, 255).astype(np.uint8))


def write_folders(root: Path, data: Path | None, files: int | None) -> None:
    from adamas.data import datasets

    tiles = (datasets.load("cifar10", data)[1] if data else tinted(datasets.load("mnist-sample")[0]))[0]
    random = np.random.default_rng(0)
    for key, workload in WORKLOADS.items():
        contents = []
        for index in range(min(files or workload.files_per_core, workload.files_per_core, len(tiles))):
            image = Image.fromarray(tiles[index]) if key == "png" else photograph(tiles, random)
            image.save(buffer := io.BytesIO(), "PNG" if key == "png" else "JPEG", quality=90)
            contents.append(buffer.getvalue())
        for index in range(files or workload.files_per_core * thread_count()):
            path = root / key / str(index % 10) / f"{index}.{key}"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(contents[index % len(contents)])


def report(key: str, runs: dict[str, list[dict[str, list]]], root: Path) -> bool:
    """Print a workload's results, and return whether both gave nearly the same pixels."""
    print(f"\n{WORKLOADS[key].title}, images a second, median (range) of {len(runs['adamas'])} rounds:")
    rates = {}
    for name in CONTENDERS:
        rates[name], settings = zip(*(run[key] for run in runs[name]), strict=True)
        print(f"{name:<8}{Spread.of(rates[name]):,.0f} with {' or '.join(sorted(set(settings)))}")
    ours, theirs = (np.load(root / f"{name}-{key}.npy").astype(float) for name in CONTENDERS)
    difference = np.abs(ours - theirs).mean(axis=(1, 2, 3)).max()
    print(
        f"The pixels of the least alike of {len(ours)} images differ by {difference:.2f} of 255 on average."
    )
    if difference <= TOLERANCE:
        ratio = Spread.of(np.divide(rates["adamas"], rates["torch"]))
        print(f"adamas is {ratio:.2f} times as fast as torch")
    return bool(difference <= TOLERANCE)


def main(arguments: list[str] | None = None) -> None:
    parser = new_parser("images", __doc__)
    parser.add_argument("--data", type=Path, metavar="DIR", help="CIFAR-10; default: tinted MNIST digits")
    parser.add_argument("--files", type=positive_integer, metavar="N", help="default: more with more cores")
    options = parser.parse_args(arguments)
    print(f"{describe_cpu()}, Pillow {Image.__version__}")
    print(f"Pictures from {'CIFAR-10' if options.data else 'tinted MNIST digits'}", flush=True)
    with TemporaryDirectory() as root:
        write_folders(Path(root), options.data, options.files)
        runs = alternate(
            CONTENDERS, options.rounds, lambda name: call_in_fresh_process(name, measure, name, root)
        )
        agreed = [report(key, runs, Path(root)) for key in WORKLOADS]
    warn_if_too_few(options.rounds)
    if not all(agreed):
        sys.exit("The contenders' pixels differ, so the race is void.")


if __name__ == "__main__":
    main()
