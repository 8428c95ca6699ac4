"""Who races, and what each one's module must offer. Importing this imports no framework."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec

from adamas.bench.workloads import Array


class Trainer(ABC):
    """A workload's network, with its initial weights and an optimizer, in one framework.

    It is made from the workload and a seed, which drives shuffling and dropout only. One that can race on a
    GPU takes a device too, and is then entered as `contender@device`, such as `adamas@cuda:0`.
    """

    @property
    def settings(self) -> str:
        """What a reader must know to judge its times."""
        return ""

    def prepare(self, inputs: Array, labels: Array) -> None:  # noqa: B027
        """Compile whatever an epoch of this length needs beyond what a shorter one did."""

    @abstractmethod
    def fit(self, inputs: Array, labels: Array) -> float:
        """Train for one more shuffled epoch of whole batches, and return its mean loss."""

    @abstractmethod
    def evaluate(self, inputs: Array, labels: Array) -> float:
        """The mean loss over whole batches, with dropout off."""


@dataclass(frozen=True)
class Contender:
    trainer: str
    """`module:Class`, within this package."""
    libraries: tuple[str, ...]
    install: str
    environment: Mapping[str, str] = field(default_factory=dict)
    tunes_malloc: bool = False
    """Whether it is timed with `MALLOC_TUNING`."""
    sets_memory_bar: bool = False

    @property
    def is_installed(self) -> bool:
        return all(find_spec(library) for library in self.libraries)


# Stop glibc from handing large blocks back to the kernel, which would fault them in again at every step.
MALLOC_TUNING = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "4000000000"}

ADAMAS = "adamas"
TORCH_EAGER, TORCH_GRAPH = "torch-eager", "torch-graph"
CPU_PEERS = ("torch", "torch-compile", "keras", "jax")
DEFAULT_PEERS = ("torch", "keras", "jax")
CONTENDERS = {
    ADAMAS: Contender("with_adamas:AdamasTrainer", ("adamas", "llvmlite"), "pip install -e ."),
    "torch": Contender(
        "with_torch:TorchTrainer",
        ("torch",),
        "pip install torch==2.13.0",
        tunes_malloc=True,
        sets_memory_bar=True,
    ),
    "torch-compile": Contender(
        "with_torch:CompiledTorchTrainer", ("torch",), "pip install torch==2.13.0", tunes_malloc=True
    ),
    "keras": Contender(
        "with_keras:KerasTrainer",
        ("keras", "tensorflow"),
        "pip install keras tensorflow-cpu",
        {"KERAS_BACKEND": "tensorflow", "TF_ENABLE_ONEDNN_OPTS": "1", "CUDA_VISIBLE_DEVICES": "-1"},
        tunes_malloc=True,
        sets_memory_bar=True,
    ),
    "jax": Contender(
        "with_jax:JaxTrainer",
        ("jax",),
        "pip install jax",
        {"JAX_PLATFORMS": "cpu", "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"},
        tunes_malloc=True,
    ),
    TORCH_EAGER: Contender("with_torch_gpu:EagerTrainer", ("torch",), "pip install torch==2.13.0"),
    TORCH_GRAPH: Contender("with_torch_gpu:GraphTrainer", ("torch",), "pip install torch==2.13.0"),
}


def contender_of(name: str) -> Contender:
    return CONTENDERS[name.partition("@")[0]]


def is_adamas(name: str) -> bool:
    return name.partition("@")[0] == ADAMAS
