"""Import a pretrained ResNet-18 through ONNX, check it against PyTorch, and race it against ONNX Runtime.

The weights are timm/resnet18.a1_in1k, from Hugging Face. Both contenders take channels-first float32 rows.
"""

import warnings
from collections import OrderedDict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks import imported
from benchmarks.harness import new_parser

REPOSITORY = "timm/resnet18.a1_in1k"
BATCHES = (1, 32)
TOLERANCE = 1e-5
"""The error that is allowed, as a share of the largest logit."""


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


def race(network: Any, side: int, rounds: int, seconds: float = imported.SECONDS_PER_CASE) -> None:
    """Export the network, and time it on smooth noise, which is like a picture."""
    import torch

    coarse = torch.randn(max(BATCHES), 3, side // 8, side // 8, generator=torch.Generator().manual_seed(0))
    rows = torch.nn.functional.interpolate(coarse, side, mode="bicubic")
    with TemporaryDirectory() as root:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}, "dynamo": False}
            torch.onnx.export(network, (rows[:1],), path := Path(root, "resnet.onnx"), **options)
            logits = network(rows).numpy()
        cases = [imported.Case(f"Batch {n}", {"x": rows[:n].numpy()}, logits[:n]) for n in BATCHES]
        imported.race(path, cases, "PyTorch", TOLERANCE * abs(logits).max(), rounds, seconds)


def main(arguments: list[str] | None = None) -> None:
    options = new_parser("resnet", __doc__).parse_args(arguments)
    race(pretrained(), 224, options.rounds)


if __name__ == "__main__":
    main()
