"""The libraries that are timed. Each `with_*` module builds a workload in one, and only it imports that one.

A contender's name is a key of `CONTENDERS`, followed by its device if it has one, as in `adamas@cuda:0`.
"""

import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec

from adamas.bench.workloads import Array

LOSS_TOLERANCE = 0.15
"""Frameworks shuffle and drop out differently, so their losses agree only as two seeds of one would."""

# This stops glibc from returning large blocks to the kernel, which would fault them in again at every step.
_MALLOC_TUNING = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "4000000000"}


class BenchTrainer(ABC):
    """A workload's network, with its initial weights and an optimizer, in one framework.

    Its constructor takes the workload and a seed, which drives only shuffling and dropout. One that can run
    on a GPU takes a device too.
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
        """Return the mean loss over whole batches, with dropout off."""


@dataclass(frozen=True)
class Contender:
    trainer: str
    """Its `BenchTrainer`, as `module:Class` within this package."""
    libraries: tuple[str, ...]
    install_command: str
    variables: Mapping[str, str] = field(default_factory=dict)
    tunes_malloc: bool = False
    is_memory_reference: bool = False
    """Whether a race compares Adamas's memory with this contender's."""

    @property
    def is_installed(self) -> bool:
        return all(find_spec(library) for library in self.libraries)

    def environment(self, *, plain_malloc: bool = False) -> dict[str, str]:
        """Return the environment variables that make it fastest. `plain_malloc` leaves out malloc's."""
        return {**self.variables, **(_MALLOC_TUNING if self.tunes_malloc and not plain_malloc else {})}


ADAMAS = "adamas"
TORCH_EAGER, TORCH_GRAPH = "torch-eager", "torch-graph"
CPU_PEERS = ("torch", "torch-compile", "keras", "jax")
DEFAULT_PEERS = ("torch", "keras", "jax")
KERAS_ON_ADAMAS = "keras-adamas"
KERAS_PEERS = ("keras", "keras-jax", "keras-torch")
"""Keras on its other back ends. The first is TensorFlow."""
_INSTALL_TORCH = "pip install torch==2.13.0"
_JAX_VARIABLES = {"JAX_PLATFORMS": "cpu", "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
CONTENDERS = {
    ADAMAS: Contender("with_adamas:AdamasTrainer", ("adamas", "llvmlite"), "pip install -e ."),
    "torch": Contender(
        "with_torch:TorchTrainer", ("torch",), _INSTALL_TORCH, tunes_malloc=True, is_memory_reference=True
    ),
    "torch-compile": Contender(
        "with_torch:CompiledTorchTrainer", ("torch",), _INSTALL_TORCH, tunes_malloc=True
    ),
    "keras": Contender(
        "with_keras_tensorflow:TensorFlowTrainer",
        ("keras", "tensorflow"),
        "pip install keras tensorflow-cpu",
        {"KERAS_BACKEND": "tensorflow", "TF_ENABLE_ONEDNN_OPTS": "1", "CUDA_VISIBLE_DEVICES": "-1"},
        tunes_malloc=True,
        is_memory_reference=True,
    ),
    "jax": Contender("with_jax:JaxTrainer", ("jax",), "pip install jax", _JAX_VARIABLES, tunes_malloc=True),
    KERAS_ON_ADAMAS: Contender(
        "with_keras:KerasTrainer",
        ("keras", "adamas"),
        "pip install keras",
        {"KERAS_BACKEND": "adamas", "KERAS_ALLOW_UNOFFICIAL_BACKEND": "1"},
    ),
    "keras-jax": Contender(
        "with_keras:TunedKerasTrainer",
        ("keras", "jax"),
        "pip install keras jax",
        {"KERAS_BACKEND": "jax", **_JAX_VARIABLES},
        tunes_malloc=True,
    ),
    "keras-torch": Contender(
        "with_keras:TunedKerasTrainer",
        ("keras", "torch"),
        f"{_INSTALL_TORCH} keras",
        {"KERAS_BACKEND": "torch", "CUDA_VISIBLE_DEVICES": "-1"},
        tunes_malloc=True,
    ),
    TORCH_EAGER: Contender("with_torch_gpu:EagerTrainer", ("torch",), _INSTALL_TORCH),
    TORCH_GRAPH: Contender("with_torch_gpu:GraphTrainer", ("torch",), _INSTALL_TORCH),
}


def contender_of(name: str) -> Contender:
    return CONTENDERS[name.partition("@")[0]]


def is_adamas(name: str) -> bool:
    return name.partition("@")[0] in (ADAMAS, KERAS_ON_ADAMAS)


def library_versions(name: str) -> dict[str, str]:
    """Return the version of each library that a contender uses. Call it once they have been imported."""
    from importlib import metadata  # Importing it would add 20 ms to the start-up that is measured.

    # A module's name is not always its distribution's: `tensorflow` may come from `tensorflow-cpu`.
    return {
        library: getattr(sys.modules.get(library), "__version__", None) or metadata.version(library)
        for library in contender_of(name).libraries
    }
