"""PyTorch, as a bare loop with no DataLoader or metrics.

Tuned with channels-last, in-place ReLU, fused Adam and flushed denormals.
"""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from benchmarks.workloads import (
    EPSILON,
    FILTER_SIZE,
    LEARNING_RATE,
    PIXEL_SCALE,
    POOL_SIZE,
    Array,
    Conv,
    Dense,
    Dropout,
    Flatten,
    MaxPool,
    Workload,
)


class TorchTrainer:
    def __init__(self, workload: Workload, seed: int) -> None:
        torch.set_flush_denormal(True)
        torch.manual_seed(seed)
        self.network = nn.Sequential(*translate(workload)).to(memory_format=torch.channels_last)
        self.optimizer = torch.optim.Adam(self.network.parameters(), LEARNING_RATE, eps=EPSILON, fused=True)
        self.batch_size = workload.batch_size
        self.training_loss: Callable[[Tensor, Tensor], Tensor] = self.loss

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        logits = self.network((images * PIXEL_SCALE).permute(0, 3, 1, 2))
        return nn.functional.cross_entropy(logits, labels)

    def fit(self, images: Array, labels: Array) -> float:
        x, y = torch.from_numpy(images), torch.from_numpy(labels).long()
        self.network.train()
        losses = []
        for rows in torch.randperm(len(x)).split(self.batch_size):
            self.optimizer.zero_grad()
            loss = self.training_loss(x.index_select(0, rows), y.index_select(0, rows))
            loss.backward()
            self.optimizer.step()
            losses.append(loss.item())
        return sum(losses) / len(losses)

    @torch.no_grad()
    def evaluate(self, images: Array, labels: Array) -> float:
        x, y = torch.from_numpy(images), torch.from_numpy(labels).long()
        self.network.eval()
        batches = zip(x.split(self.batch_size), y.split(self.batch_size), strict=True)
        return torch.stack([self.loss(*batch) for batch in batches]).mean().item()


class CompiledTorchTrainer(TorchTrainer):
    def __init__(self, workload: Workload, seed: int) -> None:
        super().__init__(workload, seed)
        self.training_loss = torch.compile(self.loss)


class FlattenChannelsLast(nn.Module):
    """Flatten in Keras's order, which for a channels-last tensor copies nothing."""

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1).flatten(1)


def translate(workload: Workload) -> Iterator[nn.Module]:
    weights = map(torch.from_numpy, workload.initial_weights())
    for layer in workload.layers:
        match layer:
            case Conv(filters, padding):
                kernel = next(weights).permute(3, 2, 0, 1)
                border = FILTER_SIZE // 2 if padding == "same" else 0
                conv = nn.Conv2d(kernel.shape[1], filters, FILTER_SIZE, padding=border)
                conv.load_state_dict({"weight": kernel, "bias": next(weights)})
                yield from (conv, nn.ReLU(inplace=True))
            case MaxPool():
                yield nn.MaxPool2d(POOL_SIZE)
            case Dropout(rate):
                yield nn.Dropout(rate)
            case Flatten():
                yield FlattenChannelsLast()
            case Dense(units, activation):
                kernel = next(weights).T
                linear = nn.Linear(kernel.shape[1], units)
                linear.load_state_dict({"weight": kernel, "bias": next(weights)})
                yield linear
                if activation == "relu":
                    yield nn.ReLU(inplace=True)
