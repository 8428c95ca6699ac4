"""Using LLVM to describe a processor, to compile IR for it, and to load the result."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from adamas.devices.cpu.system import address_space_left, cache_sizes
from adamas.errors import AdamasError, ExhaustedError
from adamas.kernels.cpu.chip import Chip

COMPILER = f"llvmlite {llvmlite.__version__} {llvm.llvm_version_info}"
_BYTES_TO_COMPILE = 32 << 20
_BYTES_PER_CHARACTER = 100


@dataclass(frozen=True)
class Machine:
    """A processor as LLVM names it, with the `Chip` that kernel generators plan for."""

    triple: str
    cpu: str
    features: str
    chip: Chip

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")


def describe(triple: str, cpu: str, features: Mapping[str, bool], caches: Mapping[int, int]) -> Machine:
    """Describe a processor, given its features and the bytes in each level of its data cache."""
    if triple.startswith(("aarch64", "arm64")):
        lanes, registers = 4, 32
    elif not triple.startswith("x86_64"):
        raise AdamasError(f"Adamas generates code for x86-64 and 64-bit Arm, but this machine is {triple}.")
    elif features.get("avx512f"):
        lanes, registers = 16, 32
    elif features.get("avx"):
        lanes, registers = 8, 16
    else:
        lanes, registers = 4, 16
    l1 = min(max(caches.get(1, Chip.l1_bytes), 16 << 10), 64 << 10)
    l2 = min(max(caches.get(2, Chip.l2_bytes), 256 << 10), 2 << 20)
    flags = ",".join(f"{'+' if present else '-'}{name}" for name, present in sorted(features.items()))
    return Machine(triple, cpu, flags, Chip(lanes, registers, l1, l2))


@cache
def host() -> Machine:
    features = {}
    with suppress(RuntimeError):  # Some systems do not list them, and the processor's name then implies them.
        features = llvm.get_host_cpu_features()
    return describe(llvm.get_process_triple(), llvm.get_host_cpu_name(), features, cache_sizes())


def _target_machine(machine: Machine) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(machine.triple)
    return target.create_target_machine(cpu=machine.cpu, features=machine.features, opt=2, jit=True)


_shared_target_machine = cache(_target_machine)


def _optimised(source: str, machine: Machine) -> Any:
    target = _shared_target_machine(machine)
    module = llvm.parse_assembly(source, llvm.create_context())
    module.triple = target.triple
    module.data_layout = str(target.target_data)
    # The generators have vectorised and unrolled already, and higher levels only take longer.
    tuning = llvm.create_pipeline_tuning_options(speed_level=1)
    tuning.loop_unrolling = tuning.loop_vectorization = tuning.loop_interleaving = False
    builder = llvm.create_pass_builder(target, tuning)
    passes = builder.getModulePassManager()
    passes.run(module, builder)
    # llvmlite never frees this itself: a base class's empty method hides the one that would.
    llvm.newpassmanagers.NewPassManager._dispose(passes)
    passes.detach()
    return module


def _require_address_space(size: int) -> None:
    """Raise an error unless `size` bytes can be had, since LLVM aborts the process if an allocation fails."""
    if address_space_left() < size:
        raise ExhaustedError(
            f"Compiling needs {size / 1e6:,.0f} MB, which is more than this process's memory limit leaves. "
            "Raise the limit, which `ulimit -a` shows."
        )


def compile_object(source: str, machine: Machine) -> bytes:
    _require_address_space(_BYTES_TO_COMPILE + _BYTES_PER_CHARACTER * len(source))
    return bytes(_shared_target_machine(machine).emit_object(_optimised(source, machine)))


def compile_assembly(source: str, machine: Machine) -> str:
    return str(_shared_target_machine(machine).emit_assembly(_optimised(source, machine)))


class LoadedCode:
    """Object files that stay linked into this process for as long as this object lives."""

    def __init__(self, objects: Iterable[bytes], machine: Machine) -> None:
        _require_address_space(_BYTES_TO_COMPILE)
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine(machine))
        for code in objects:
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def address(self, symbol: str) -> int:
        address = int(self._engine.get_function_address(symbol))
        if not address:
            raise RuntimeError(f"{symbol} was not linked")
        return address
