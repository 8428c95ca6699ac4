"""Import a pretrained ResNet-18 through ONNX, check it against PyTorch, and race it against ONNX Runtime.

The weights are timm/resnet18.a1_in1k, from Hugging Face. Both contenders read the same file, take the same
channels-first float32 rows, and have the same number of threads. Each run is in a fresh process, and
they alternate. A run warms up, and then takes the median time of a call at each batch size.
"""

import sys
import time
import warnings
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from adamas.bench.machine import describe_cpu
from adamas.bench.results import Spread
from adamas.bench.workloads import Array
from adamas.devices.cpu.system import thread_count
from benchmarks.harness import alternate, call_in_fresh_process, new_parser, warn_if_too_few

REPOSITORY = "timm/resnet18.a1_in1k"
BATCHES = (1, 32)
TOLERANCE = 1e-5
"""The error that is allowed, as a share of the largest logit."""
SECONDS_PER_BATCH = 0.5
MIN_CALLS = 2


def resnet18(width: int = 64) -> Any:
    """Build the network in PyTorch, with timm's names for the weights."""
    from torch import nn

    class Block(nn.Module):
        def __init__(self, channels: int, filters: int) -> None:
            super().__init__()
            stride = filters // channels
            self.conv1 = nn.Conv2d(channels, filters, 3, stride, 1, bias=False)
            self.bn1 = nn.BatchNorm2d(filters)
            self.conv2 = nn.Conv2d(filters, filters, 3, 1, 1, bias=False)
            self.bn2 = nn.BatchNorm2d(filters)
            shortcut = [nn.Conv2d(channels, filters, 1, stride, bias=False), nn.BatchNorm2d(filters)]
            self.downsample = nn.Sequential(*shortcut if stride > 1 else [])

        def forward(self, x: Any) -> Any:
            return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()

    parts = OrderedDict(conv1=nn.Conv2d(3, width, 7, 2, 3, bias=False), bn1=nn.BatchNorm2d(width))
    parts.update(act1=nn.ReLU(), maxpool=nn.MaxPool2d(3, 2, 1))
    for stage in range(4):
        filters = width << stage
        parts[f"layer{stage + 1}"] = nn.Sequential(
            Block(max(filters // 2, width), filters), Block(filters, filters)
        )
    parts.update(global_pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(8 * width, 1000))
    return nn.Sequential(parts).eval()


def pretrained() -> Any:
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    network = resnet18()
    network.load_state_dict(load_file(hf_hub_download(REPOSITORY, "model.safetensors")))
    return network


def write_files(network: Any, side: int, root: Path) -> Array:
    """Save the ONNX file and some smooth noise, which is like a picture, and return PyTorch's logits."""
    import torch

    coarse = torch.randn(max(BATCHES), 3, side // 8, side // 8, generator=torch.Generator().manual_seed(0))
    rows = torch.nn.functional.interpolate(coarse, side, mode="bicubic")
    np.save(root / "rows.npy", rows.numpy())
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}, "dynamo": False}
        torch.onnx.export(network, (rows[:1],), root / "resnet.onnx", **options)
        return network(rows).numpy()


def with_adamas(path: Path) -> Callable[[Array], Array]:
    import adamas as ad

    return ad.load(path, device="cpu").predict


def with_onnxruntime(path: Path) -> Callable[[Array], Array]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count()
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda rows: session.run(None, {"x": rows})[0]


CONTENDERS = {"adamas": with_adamas, "onnxruntime": with_onnxruntime}


def measure(name: str, root: str, seconds: float) -> list[float]:
    """Return the milliseconds of a call at each batch size, and save the logits to compare."""
    predict = CONTENDERS[name](Path(root, "resnet.onnx"))
    rows = np.load(Path(root, "rows.npy"))
    medians = []
    for batch in BATCHES:
        np.save(Path(root, f"{name}-{batch}.npy"), predict(rows[:batch]))
        times: list[float] = []
        while len(times) < MIN_CALLS or sum(times) < seconds:
            started = time.perf_counter()
            predict(rows[:batch])
            times.append(time.perf_counter() - started)
        medians.append(1000 * median(times))
    return medians


def report(runs: dict[str, list[list[float]]], logits: Array, root: Path) -> bool:
    """Print the results, and return whether both gave PyTorch's logits."""
    largest, agreed = np.abs(logits).max(), []
    for index, batch in enumerate(BATCHES):
        ms = {name: np.array(runs[name])[:, index] for name in CONTENDERS}
        print(f"\nBatch {batch}, milliseconds a call, median (range) of {len(ms['adamas'])} rounds:")
        for name in CONTENDERS:
            error = np.abs(np.load(root / f"{name}-{batch}.npy") - logits[:batch]).max()
            agreed.append(error <= TOLERANCE * largest)
            times = Spread.of(ms[name])
            print(f"{name:<13}{times:.1f}, within {error:.1e} of PyTorch's logits, which reach {largest:.1f}")
        if all(agreed):
            ratio = Spread.of(ms["onnxruntime"] / ms["adamas"])
            print(f"adamas is {ratio:.2f} times as fast as onnxruntime")
    return all(agreed)


def race(network: Any, side: int, rounds: int, seconds: float = SECONDS_PER_BATCH) -> None:
    print(f"{describe_cpu()}, {thread_count()} threads", flush=True)
    with TemporaryDirectory() as root:
        logits = write_files(network, side, Path(root))
        runs = alternate(
            CONTENDERS, rounds, lambda name: call_in_fresh_process(name, measure, name, root, seconds)
        )
        if not report(runs, logits, Path(root)):
            sys.exit("A contender's logits are not PyTorch's, so the race is void.")
    warn_if_too_few(rounds)


def main(arguments: list[str] | None = None) -> None:
    options = new_parser("resnet", __doc__).parse_args(arguments)
    race(pretrained(), 224, options.rounds)


if __name__ == "__main__":
    main()
