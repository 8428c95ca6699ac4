"""PyTorch on a GPU, as a bare loop: eager, or with the whole step captured in a CUDA graph.

The rows stay on the device and are shuffled there, and the host waits once an epoch. Tuned with
channels-last (the layout of cuDNN's tensor-core kernels), `cudnn.benchmark`, in-place ReLU and fused
Adam. Precision is left as users meet it, which allows TF32 in convolutions.
"""

import torch
from torch import Tensor

from adamas.bench.contenders import BenchTrainer
from adamas.bench.contenders.with_torch import Network
from adamas.bench.workloads import EPSILON, LEARNING_RATE, Array, Workload

WARM_UP_STEPS = 3


class EagerTrainer(BenchTrainer):
    is_captured = False

    def __init__(self, workload: Workload, seed: int, device: str) -> None:
        self.device = torch.device(device)
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device.index or 0)
        torch.backends.cudnn.benchmark = True
        torch.manual_seed(seed)
        self.network = Network(workload).to(self.device)
        self.optimizer = torch.optim.Adam(
            self.network.trainable_weights(),
            LEARNING_RATE,
            eps=EPSILON,
            fused=True,
            capturable=self.is_captured,
        )
        self.batch_size = workload.batch_size
        self.total_loss = torch.zeros((), device=self.device)
        self._resident: tuple[Array, Tensor, Tensor] | None = None

    @property
    def settings(self) -> str:
        is_cuda = self.device.type == "cuda"
        has_tf32 = is_cuda and torch.cuda.get_device_capability(self.device)[0] >= 8
        convolutions, matmuls = (
            "ON" if has_tf32 and backend.allow_tf32 else "off"
            for backend in (torch.backends.cudnn, torch.backends.cuda.matmul)
        )
        return (
            f"on {torch.cuda.get_device_name(self.device) if is_cuda else 'the CPU'} at PyTorch's default "
            f"precision, TF32 {convolutions} for convolutions and {matmuls} for matmuls; channels-last, "
            "cudnn.benchmark, fused Adam, rows already on the device, no metrics"
        )

    def learn(self, inputs: Tensor, labels: Tensor) -> None:
        loss = self.network(inputs, labels)
        loss.backward()
        self.optimizer.step()
        self.total_loss.add_(loss.detach())

    def step(self, x: Tensor, y: Tensor, rows: Tensor) -> None:
        self.optimizer.zero_grad(set_to_none=True)
        self.learn(x.index_select(0, rows), y.index_select(0, rows))

    def fit(self, inputs: Array, labels: Array) -> float:
        x, y = self.on_device(inputs, labels)
        self.network.train()
        self.total_loss.zero_()
        batches = torch.randperm(len(x), device=self.device).split(self.batch_size)
        for rows in batches:
            self.step(x, y, rows)
        return float(self.total_loss.item()) / len(batches)

    @torch.no_grad()
    def evaluate(self, inputs: Array, labels: Array) -> float:
        x, y = self.on_device(inputs, labels)
        self.network.eval()
        batches = zip(x.split(self.batch_size), y.split(self.batch_size), strict=True)
        return float(torch.stack([self.network(*batch) for batch in batches]).mean())

    def on_device(self, inputs: Array, labels: Array) -> tuple[Tensor, Tensor]:
        if self._resident is None or self._resident[0] is not inputs:
            x, y = torch.from_numpy(inputs), torch.from_numpy(labels).long()
            self._resident = inputs, x.to(self.device), y.to(self.device)
        return self._resident[1:]


class GraphTrainer(EagerTrainer):
    """Replays a captured step, as "Whole-network capture" describes in PyTorch's notes on CUDA semantics."""

    is_captured = True

    def __init__(self, workload: Workload, seed: int, device: str) -> None:
        super().__init__(workload, seed, device)
        self.inputs = torch.zeros(
            self.batch_size,
            *workload.input_shape,
            dtype=getattr(torch, workload.input_type),
            device=self.device,
        )
        self.labels = torch.zeros(self.batch_size, dtype=torch.long, device=self.device)
        initial = {name: weight.clone() for name, weight in self.network.state_dict().items()}

        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(WARM_UP_STEPS):
                self.optimizer.zero_grad(set_to_none=True)
                self.learn(self.inputs, self.labels)
        torch.cuda.current_stream().wait_stream(side)

        self.graph = torch.cuda.CUDAGraph()
        # With no gradients to add to, the captured backward pass overwrites its own at each replay.
        self.optimizer.zero_grad(set_to_none=True)
        with torch.cuda.graph(self.graph):
            self.learn(self.inputs, self.labels)

        # Undo the warm-up in place, since the graph holds these tensors' addresses.
        self.network.load_state_dict(initial)
        for state in self.optimizer.state.values():
            for count_or_moment in state.values():
                count_or_moment.zero_()

    def step(self, x: Tensor, y: Tensor, rows: Tensor) -> None:
        torch.index_select(x, 0, rows, out=self.inputs)
        torch.index_select(y, 0, rows, out=self.labels)
        self.graph.replay()
