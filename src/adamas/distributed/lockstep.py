"""Keeping the ranks of a fit at the same step, with the same weights."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from adamas.devices.base import Memory
from adamas.process_group import ProcessGroup
from adamas.training.checkpoints.resuming import Checkpoints, data_of, design_of, settings_of
from adamas.training.fit_config import FitConfig
from adamas.training.state import State


def agree_on_call(ranks: ProcessGroup, state: State, arguments: Mapping[str, object]) -> None:
    if ranks.count > 1:
        own = design_of(state.network) | {name: str(given) for name, given in arguments.items()}
        ranks.agree("starting a fit", own)


def agree_on_course(course: FitConfig, checkpoints: Checkpoints | None) -> None:
    """With the other ranks, and with a checkpoint, for which rank 0 reads all of the data."""
    ranks = course.stepper.ranks
    if ranks.count > 1:
        settings = settings_of(course, data_of(course, quickly=True))
        # A callback of the user's own may well be for one rank only.
        ranks.agree("ready to train", {name: own for name, own in settings.items() if name != "callbacks"})
    if checkpoints:
        digests = ranks.on_first("reading the data for a checkpoint", lambda: data_of(course, quickly=False))
        checkpoints.agree(course, settings_of(course, digests))


def follow_first(ranks: ProcessGroup, state: State) -> None:
    """Take up rank 0's weights, optimizer, seed and progress."""
    shapes = {name: memory.shape for name, memory in state.moments.items()}
    own = (state.seed, state.optimizer, state.progress, shapes) if ranks.rank == 0 else None
    first = ranks.gather("starting to train", own)[0]
    assert first is not None
    with ranks.in_lockstep():
        state.seed, state.optimizer, state.progress, wanted = first
        if list(wanted.items()) != list(shapes.items()):
            state.moments = {name: state.device.zeros(shape) for name, shape in wanted.items()}
        _broadcast(ranks, state, state.weights | state.moments)


def after_hooks(ranks: ProcessGroup, state: State, version: int | None, own: Any) -> list[Any]:
    """Gathers `own`. Where callbacks set the learning rate, or weights since `version`, rank 0's hold."""
    scales, changes, gathered = zip(
        *ranks.gather("running callbacks", (state.progress.rate_scale, state.version != version, own)),
        strict=True,
    )
    state.progress = replace(state.progress, rate_scale=scales[0])
    if ranks.count > 1 and any(changes):
        with ranks.in_lockstep():
            _broadcast(ranks, state, state.weights)
    return list(gathered)


def _broadcast(ranks: ProcessGroup, state: State, memory: Mapping[str, Memory]) -> None:
    with state.writing():
        for held in memory.values():
            ranks.broadcast(array := state.device.read(held))
            state.device.write(held, array)


def common_rows(ranks: ProcessGroup, wanted: int, checksum: int = 0) -> int:
    """How many rows of the epoch come next. A rank that has no more wants 0."""
    each, checksums = zip(*ranks.gather("training", (wanted, checksum)), strict=True)
    if min(each) == 0 < max(each):
        ranks.refuse(
            f"Rank {each.index(0)} has come to the end of its data, but rank {each.index(max(each))} has "
            "more. Every rank must pass the same rows: each takes its own share of them."
        )
    agree_on_batches(ranks, checksums, "training")
    return int(min(each))


def agree_on_batches(ranks: ProcessGroup, checksums: Sequence[int], side: str) -> None:
    """Each rank takes its own places in them, so otherwise rows would be lost or repeated."""
    for rank, checksum in enumerate(checksums):
        if checksum != checksums[0]:
            ranks.refuse(
                f"The iterables of ranks 0 and {rank} gave different {side} batches. Every rank must pass "
                "the same, and takes its own share of them. Seed any shuffling or augmentation alike on all "
                "ranks, and use no DistributedSampler."
            )
