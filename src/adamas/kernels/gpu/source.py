"""The source text of a launch: a signature that binds buffers, round the bodies of one or more kernels."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from hashlib import sha256

from adamas.kernels import c
from adamas.kernels.gpu.frame import Grid

OFFSET_UNIT = 64
"""Offsets are 32-bit counts of this many bytes."""


class Passing(Enum):
    """How a buffer reaches a kernel. OpenCL has no cheap views of a buffer, so offsets are arguments too."""

    OFFSET = auto()
    """As an offset in the arena."""
    POINTER = auto()
    BOTH = auto()


@dataclass(frozen=True)
class KernelBody:
    """One kernel's body in a launch, which may merge several."""

    grid: Grid
    passing: Sequence[Passing]
    """How each of its buffers is passed."""

    @property
    def argument_bytes(self) -> int:
        sizes = {Passing.OFFSET: 4, Passing.POINTER: 8, Passing.BOTH: 12}
        return sum(sizes[way] for way in self.passing)


@dataclass(frozen=True)
class LaunchSource:
    """A launch's function. Its arguments are the arena, all pointers, all offsets, and in a loop the time.

    The arena starts with the step's row count, as an int32.
    """

    name: str
    text: str
    groups: int
    threads: int


def source(parts: Sequence[KernelBody], dialect: c.Dialect, *, in_loop: bool = False) -> LaunchSource:
    """Make one launch of `parts`, each on its own groups. Merged parts must use no local memory."""
    pointers, offsets, body, groups = [f"{dialect.in_global}u8* arena"], [], [], 0
    for number, part in enumerate(parts):
        k = part.grid
        rows, group, thread, time = k.scalars
        lines = []
        # The kernel that writes the row count has a constant one, and so does not race to read it.
        if not k.rows.is_constant:
            lines.append(f"const i32 {rows} = *({dialect.in_global}i32*)arena;")
        lines.append(f"const i32 {group} = {dialect.group} - {groups}, {thread} = {dialect.thread};")
        if in_loop:
            lines.append(f"const i32 {time} = time;")
        for buffer, way in zip(k.buffers, part.passing, strict=True):
            name, pointer_type = (
                f"{buffer.name}_of_{number}",
                f"{dialect.in_global}{c.stored_type(buffer.dtype)}*",
            )
            address = "arena" if way is Passing.OFFSET else f"pointer_{name}"
            if way is not Passing.OFFSET:
                pointers.append(f"{dialect.in_global}u8* {address}")
            if way is not Passing.POINTER:
                offsets.append(f"const u32 offset_{name}")
                address += f" + (u64)offset_{name} * {OFFSET_UNIT}"
            lines.append(f"{pointer_type} {dialect.restrict} {buffer.name} = ({pointer_type})({address});")
        lines += [dialect.local_array.format(name=buffer.name, size=size) for buffer, size in k.locals]
        lines += c.statements(k, dialect)
        groups += k.group_count
        body += lines if len(parts) == 1 else [f"if ({dialect.group} < {groups}) {{", *lines, "return;", "}"]

    arguments = [*pointers, *offsets, "const u32 time"] if in_loop else [*pointers, *offsets]
    return _named(arguments, body, dialect, groups, parts[0].grid.thread_count)


def lone_source(k: Grid, dialect: c.Dialect) -> LaunchSource:
    """Render a kernel that is in no plan. Its arguments are its buffers, then any extra scalars as int32."""
    _, group, thread, _, *numbers = k.scalars
    arguments = [f"{dialect.in_global}{c.stored_type(buffer.dtype)}* {buffer.name}" for buffer in k.buffers]
    body = [
        f"const i32 {group} = {dialect.group}, {thread} = {dialect.thread};",
        *(dialect.local_array.format(name=buffer.name, size=size) for buffer, size in k.locals),
        *c.statements(k, dialect),
    ]
    return _named(arguments + [f"const i32 {name}" for name in numbers], body, dialect, 0, k.thread_count)


def _named(
    arguments: list[str], body: list[str], dialect: c.Dialect, groups: int, threads: int
) -> LaunchSource:
    rest = "\n".join([f"({', '.join(arguments)}) {{", *body, "}\n"])
    name = f"adamas_{sha256(f'{threads} {rest}'.encode()).hexdigest()[:24]}"
    return LaunchSource(name, f"{dialect.kernel.format(threads=threads)} {name}{rest}", groups, threads)
