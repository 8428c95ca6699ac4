"""Race U-Nets and 3-D networks against PyTorch, in training steps with Adam.

Both contenders build each network from one description, and have the same number of threads. PyTorch runs
eagerly, and gets the faster of its two memory formats. Each run is in a fresh process, and they alternate. A
run warms up, and then takes the median time of a step.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import Any

import numpy as np

from adamas.bench.machine import describe_cpu
from adamas.bench.results import Spread
from adamas.devices.cpu.system import thread_count
from benchmarks.harness import alternate, call_in_fresh_process, new_parser, warn_if_too_few

CLASSES = 11
SECONDS = 0.3
MIN_STEPS = 3


@dataclass(frozen=True)
class Workload:
    """A network with two 3-wide convolutions for each of its `widths`, and a max pool between those."""

    shape: tuple[int, ...]
    batch: int
    widths: tuple[int, ...]
    enlarges: str = ""
    """How a U-Net goes back up: "transposed" or "bilinear". Without it, the network is a classifier."""

    @property
    def rank(self) -> int:
        return len(self.shape) - 1

    def data(self) -> tuple[Any, Any]:
        random = np.random.default_rng(0)
        labels = random.integers(CLASSES, size=(self.batch, *(self.shape[:-1] if self.enlarges else ())))
        return random.random((self.batch, *self.shape), np.float32), labels

    def logits(self, layers: "AdamasLayers | TorchLayers", x: Any) -> Any:
        skips = []
        for filters in self.widths:
            x = layers.conv(layers.conv(layers.pool(x) if skips else x, filters), filters)
            skips.append(x)
        if not self.enlarges:
            return layers.classify(x)
        for filters, skip in zip(self.widths[-2::-1], skips[-2::-1], strict=True):
            x = layers.transposed(x, filters) if self.enlarges == "transposed" else layers.bilinear(x)
            x = layers.conv(layers.conv(layers.join(x, skip), filters), filters)
        return layers.label(x)


WORKLOADS = {
    "unet": Workload((64, 64, 1), 16, (16, 32, 64, 128), "transposed"),
    "unet_bilinear": Workload((128, 128, 3), 4, (16, 32, 64, 128), "bilinear"),
    "cnn_3d": Workload((32, 32, 32, 1), 8, (8, 16, 32)),
    "cnn_3d_8_channels": Workload((32, 32, 32, 8), 4, (16, 32)),
    "unet_3d": Workload((32, 32, 32, 1), 4, (8, 16, 32), "transposed"),
}


class AdamasLayers:
    def __init__(self, rank: int) -> None:
        import adamas as ad

        def layer(name: str, *arguments: Any, **options: Any) -> Any:
            return getattr(ad, name.format(rank))(*arguments, **options)

        self.conv = lambda x, filters: layer("Conv{}D", filters, 3, padding="same", activation="relu")(x)
        self.pool = lambda x: layer("MaxPooling{}D")(x)
        self.transposed = lambda x, filters: layer("Conv{}DTranspose", filters, 2, 2)(x)
        self.bilinear = lambda x: ad.UpSampling2D(interpolation="bilinear")(x)
        self.join = lambda *parts: ad.Concatenate()(parts)
        self.label = lambda x: layer("Conv{}D", CLASSES, 1, activation="softmax")(x)
        self.classify = lambda x: ad.Dense(CLASSES, "softmax")(layer("GlobalAveragePooling{}D")(x))


class TorchLayers:
    """The first pass through a network makes its modules, and later ones use them again in that order."""

    def __init__(self, rank: int, memory_format: Any) -> None:
        import torch

        self.modules, self.used = torch.nn.ModuleList(), 0

        def layer(name: str, x: Any, *arguments: Any) -> Any:
            if self.used == len(self.modules):
                module = getattr(torch.nn, name.format(rank))(x.shape[1], *arguments)
                self.modules.append(module.to(memory_format=memory_format))
            self.used += 1
            return self.modules[self.used - 1](x)

        self.conv = lambda x, filters: layer("Conv{}d", x, filters, 3, 1, 1).relu_()
        self.pool = lambda x: getattr(torch.nn.functional, f"max_pool{rank}d")(x, 2)
        self.transposed = lambda x, filters: layer("ConvTranspose{}d", x, filters, 2, 2)
        self.bilinear = lambda x: torch.nn.functional.interpolate(x, scale_factor=2, mode="bilinear")
        self.join = lambda *parts: torch.cat(parts, 1)
        self.label = lambda x: layer("Conv{}d", x, CLASSES, 1)
        self.classify = lambda x: layer("Linear", x.flatten(2).mean(2), CLASSES)


def with_adamas(workload: Workload) -> Callable[[], object]:
    import adamas as ad

    x = ad.Input(workload.shape)
    model = ad.Model(x, workload.logits(AdamasLayers(workload.rank), x), seed=0, device="cpu")
    return partial(model.trainer(optimizer="adam").step, *workload.data())


def with_torch(workload: Workload, is_channels_last: bool) -> Callable[[], object]:
    import torch

    torch.set_num_threads(thread_count())
    last = torch.channels_last if workload.rank == 2 else torch.channels_last_3d
    memory_format = last if is_channels_last else torch.contiguous_format
    x, y = map(torch.from_numpy, workload.data())
    x, layers = (
        x.movedim(-1, 1).contiguous(memory_format=memory_format),
        TorchLayers(workload.rank, memory_format),
    )
    workload.logits(layers, x)
    adam = torch.optim.Adam(layers.modules.parameters())

    def step() -> None:
        layers.used = 0
        adam.zero_grad()
        torch.nn.functional.cross_entropy(workload.logits(layers, x), y).backward()
        adam.step()

    return step


CONTENDERS: dict[str, list[Callable[[Workload], Callable[[], object]]]] = {
    "adamas": [with_adamas],
    "torch": [partial(with_torch, is_channels_last=is_last) for is_last in (False, True)],
}


def milliseconds(step: Callable[[], object], seconds: float) -> float:
    step()
    times: list[float] = []
    while len(times) < MIN_STEPS or sum(times) < seconds:
        started = time.perf_counter()
        step()
        times.append(time.perf_counter() - started)
    return 1000 * median(times)


def measure(contender: str, names: list[str], seconds: float) -> list[float]:
    """Return the milliseconds of a step of each of these workloads, in the contender's fastest way."""
    return [
        min(milliseconds(make(WORKLOADS[name]), seconds) for make in CONTENDERS[contender]) for name in names
    ]


def main(arguments: list[str] | None = None) -> None:
    parser = new_parser("spatial", __doc__)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    options = parser.parse_args(arguments)
    print(f"{describe_cpu()}, {thread_count()} threads", flush=True)
    runs = alternate(
        CONTENDERS,
        options.rounds,
        lambda name: call_in_fresh_process(name, measure, name, options.only, SECONDS),
    )
    print(f"Milliseconds a step, median (range) of {options.rounds} rounds:")
    for index, name in enumerate(options.only):
        ours, theirs = (np.array(runs[contender])[:, index] for contender in CONTENDERS)
        times = f"adamas {Spread.of(ours):.1f}, torch {Spread.of(theirs):.1f}"
        print(f"{name:<19}{times}: {Spread.of(theirs / ours):.2f} times as fast")
    warn_if_too_few(options.rounds)


if __name__ == "__main__":
    main()
