"""PyTorch, as a bare loop with no DataLoader or metrics.

Tuned with channels-last, in-place ReLU, fused Adam and flushed denormals. A strided convolution is padded
alike on both sides, as PyTorch's are: that can move its windows by a pixel, but saves a copy.
"""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from adamas.bench import layers as spec
from adamas.bench.contenders import BenchTrainer
from adamas.bench.workloads import EPSILON, LEARNING_RATE, PIXEL_SCALE, Array, Workload


class TorchTrainer(BenchTrainer):
    def __init__(self, workload: Workload, seed: int) -> None:
        torch.set_flush_denormal(True)
        torch.manual_seed(seed)
        self.network = Network(workload)
        self.optimizer = torch.optim.Adam(
            self.network.trainable_weights(), LEARNING_RATE, eps=EPSILON, fused=True
        )
        self.batch_size = workload.batch_size
        self.training_loss: Callable[[Tensor, Tensor], Tensor] = self.network

    def fit(self, inputs: Array, labels: Array) -> float:
        x, y = torch.from_numpy(inputs), torch.from_numpy(labels).long()
        self.network.train()
        losses: list[float] = []
        for rows in torch.randperm(len(x)).split(self.batch_size):
            self.optimizer.zero_grad()
            loss = self.training_loss(x.index_select(0, rows), y.index_select(0, rows))
            loss.backward()
            self.optimizer.step()
            losses.append(loss.item())
        return sum(losses) / len(losses)

    @torch.no_grad()
    def evaluate(self, inputs: Array, labels: Array) -> float:
        x, y = torch.from_numpy(inputs), torch.from_numpy(labels).long()
        self.network.eval()
        batches = zip(x.split(self.batch_size), y.split(self.batch_size), strict=True)
        return float(torch.stack([self.network(*batch) for batch in batches]).mean())


class CompiledTorchTrainer(TorchTrainer):
    def __init__(self, workload: Workload, seed: int) -> None:
        super().__init__(workload, seed)
        torch.compiler.reset()  # After a few networks in one process, it would silently stop compiling.
        self.training_loss = torch.compile(self.network)


class Network(nn.Module):
    """A workload as a module that maps a batch and its labels to their loss."""

    def __init__(self, workload: Workload) -> None:
        super().__init__()
        self.takes_images, self.is_binary = workload.takes_images, workload.is_binary
        self.layers = nn.Sequential(*translate(workload)).to(memory_format=torch.channels_last)

    def trainable_weights(self) -> list[Tensor]:
        return [weight for weight in self.parameters() if weight.requires_grad]

    def forward(self, x: Tensor, labels: Tensor) -> Tensor:
        logits = self.layers((x * PIXEL_SCALE).permute(0, 3, 1, 2) if self.takes_images else x)
        if self.is_binary:
            return nn.functional.binary_cross_entropy_with_logits(logits[:, 0], labels.float())
        return nn.functional.cross_entropy(logits, labels)


class FlattenChannelsLast(nn.Module):
    """spec.Flatten in Keras's order, which for a channels-last tensor copies nothing."""

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1).flatten(1)


class ResidualBlock(nn.Module):
    def __init__(self, layer: spec.Residual, weights: Iterator[Tensor]) -> None:
        super().__init__()
        first, second, shortcut = layer.parts
        self.change = nn.Sequential(*_modules(first, weights), *_modules(second, weights))
        self.shortcut = nn.Sequential(*_modules(shortcut, weights) if shortcut else ())

    def forward(self, x: Tensor) -> Tensor:
        return self.change(x).add_(self.shortcut(x)).relu_()


class LstmLastOutput(nn.Module):
    def __init__(self, layer: spec.LSTM, weights: Iterator[Tensor]) -> None:
        super().__init__()
        state: dict[str, Tensor] = {}
        for suffix in ("l0", "l0_reverse")[: layer.directions]:
            kernel, recurrent, bias = next(weights), next(weights), next(weights)
            state |= {f"weight_ih_{suffix}": kernel.T, f"weight_hh_{suffix}": recurrent.T}
            state |= {f"bias_ih_{suffix}": bias, f"bias_hh_{suffix}": torch.zeros_like(bias)}
        self.lstm = nn.LSTM(len(kernel), layer.units, batch_first=True, bidirectional=layer.directions == 2)
        self.lstm.load_state_dict(state)
        for name, weight in self.lstm.named_parameters():
            weight.requires_grad = not name.startswith("bias_hh")  # The other frameworks have one bias.

    def forward(self, x: Tensor) -> Tensor:
        _, (last, _) = self.lstm(x.float())
        return last.transpose(0, 1).flatten(1)


def translate(workload: Workload) -> Iterator[nn.Module]:
    weights = map(torch.from_numpy, workload.initial_weights())
    for layer in workload.layers:
        yield from _modules(layer, weights)


def _modules(layer: spec.Layer, weights: Iterator[Tensor]) -> Iterator[nn.Module]:
    match layer:
        case spec.Conv(filters, padding, size, stride):
            kernel = next(weights).permute(3, 2, 0, 1)
            conv = nn.Conv2d(kernel.shape[1], filters, size, stride, size // 2 if padding == "same" else 0)
            conv.load_state_dict({"weight": kernel, "bias": next(weights)})
            yield from (conv, nn.ReLU(inplace=True))
        case spec.NormalizedConv(filters, size, stride, relu):
            kernel = next(weights).permute(3, 2, 0, 1)
            conv = nn.Conv2d(kernel.shape[1], filters, size, stride, size // 2, bias=False)
            conv.load_state_dict({"weight": kernel})
            yield from (conv, nn.BatchNorm2d(filters, spec.NORM_EPSILON, 1 - spec.NORM_MOMENTUM))
            if relu:
                yield nn.ReLU(inplace=True)
        case spec.Residual():
            yield ResidualBlock(layer, weights)
        case spec.MaxPool():
            yield nn.MaxPool2d(spec.POOL_SIZE)
        case spec.GlobalAverage():
            yield from (nn.AdaptiveAvgPool2d(1), nn.Flatten())
        case spec.Dropout(rate):
            yield nn.Dropout(rate)
        case spec.Flatten():
            yield FlattenChannelsLast()
        case spec.Dense(units, activation):
            kernel = next(weights).T
            linear = nn.Linear(kernel.shape[1], units)
            linear.load_state_dict({"weight": kernel, "bias": next(weights)})
            yield linear
            if activation == "relu":
                yield nn.ReLU(inplace=True)
        case spec.Embedding():
            yield nn.Embedding.from_pretrained(next(weights), freeze=False)
        case spec.LSTM():
            yield LstmLastOutput(layer, weights)
