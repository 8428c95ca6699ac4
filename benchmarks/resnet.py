"""Import a pretrained ResNet-18 through ONNX, check it against PyTorch, and race it against ONNX Runtime.

The weights are timm/resnet18.a1_in1k, from Hugging Face. Both contenders read the same file, take the same
channels-first float32 rows, and have the same number of threads. Each turn is a fresh process, and they
alternate. A turn warms up, and then takes the median time of a call at each batch size.
"""

import argparse
import json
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
from adamas.bench.workers import ChildError
from adamas.bench.workloads import Array
from adamas.devices.cpu.system import thread_count
from benchmarks.options import positive_integer
from benchmarks.processes import run_python

REPOSITORY = "timm/resnet18.a1_in1k"
BATCHES = (1, 32)
TOLERANCE = 1e-5
"""As a share of the largest logit."""
SECONDS_A_BATCH = 0.5
LEAST_CALLS = 2
TURN = "import sys; from benchmarks.resnet import take_turn; take_turn(*sys.argv[1:])"


def resnet18(width: int = 64) -> Any:
    """With timm's names for the weights."""
    from torch import nn

    class Block(nn.Module):
        def __init__(self, channels: int, filters: int) -> None:
            super().__init__()
            stride = filters // channels
            self.conv1, self.bn1 = (
                nn.Conv2d(channels, filters, 3, stride, 1, bias=False),
                nn.BatchNorm2d(filters),
            )
            self.conv2, self.bn2 = nn.Conv2d(filters, filters, 3, 1, 1, bias=False), nn.BatchNorm2d(filters)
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
    """Gives PyTorch's logits. The rows are smooth noise, which is more like a picture than white noise."""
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


def take_turn(name: str, root: str, seconds: str) -> None:
    """Print the milliseconds of a call at each batch size, and save the logits to compare."""
    predict, rows, medians = CONTENDERS[name](Path(root, "resnet.onnx")), np.load(Path(root, "rows.npy")), []
    for batch in BATCHES:
        np.save(Path(root, f"{name}-{batch}.npy"), predict(rows[:batch]))
        times: list[float] = []
        while len(times) < LEAST_CALLS or sum(times) < float(seconds):
            started = time.perf_counter()
            predict(rows[:batch])
            times.append(time.perf_counter() - started)
        medians.append(1000 * median(times))
    print(json.dumps(medians))


def report(rounds: list[dict[str, list[float]]], logits: Array, root: Path) -> bool:
    """Print the results, and say whether both gave PyTorch's logits."""
    largest, agreed = np.abs(logits).max(), []
    for place, batch in enumerate(BATCHES):
        print(f"\nBatch {batch}, milliseconds a call, median (range) of {len(rounds)} rounds:")
        for name in CONTENDERS:
            error = np.abs(np.load(root / f"{name}-{batch}.npy") - logits[:batch]).max()
            agreed.append(error <= TOLERANCE * largest)
            times = Spread.of(turns[name][place] for turns in rounds)
            print(f"{name:<13}{times:.1f}, within {error:.1e} of PyTorch's logits, which reach {largest:.1f}")
        if all(agreed):
            ratio = Spread.of(turns["onnxruntime"][place] / turns["adamas"][place] for turns in rounds)
            print(f"adamas is {ratio:.2f} times as fast as onnxruntime")
    return all(agreed)


def race(network: Any, side: int, count: int, seconds: float = SECONDS_A_BATCH) -> None:
    print(f"{describe_cpu()}, {thread_count()} threads", flush=True)
    with TemporaryDirectory() as root:
        logits, rounds = write_files(network, side, Path(root)), []
        for index in range(count):
            names = list(CONTENDERS)[:: -1 if index % 2 else 1]
            try:
                rounds.append(
                    {n: json.loads(run_python(["-c", TURN, n, root, str(seconds)], {})) for n in names}
                )
            except ChildError as error:
                sys.exit(f"A contender failed with {error}")
        if not report(rounds, logits, Path(root)):
            sys.exit("A contender's logits are not PyTorch's, so the race is void.")
    if count < 5:
        print("Fewer than five rounds: too few to quote.")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.resnet", description=__doc__)
    parser.add_argument("--rounds", type=positive_integer, default=5, metavar="N", help="default: 5")
    options = parser.parse_args(arguments)
    race(pretrained(), 224, options.rounds)


if __name__ == "__main__":
    main()
