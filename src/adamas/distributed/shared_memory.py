"""Memory that all ranks map, when they are on one machine."""

import mmap
import os
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from adamas.process_group import ProcessGroup

_FOLDER = "/dev/shm"
_TOPIC = "mapping common memory"


def map_shared_memory(group: ProcessGroup, size: int) -> NDArray[np.uint8] | None:
    """Return `size` shared bytes, or None on every rank if any rank cannot map them.

    MPI's shared windows would not do: creating one blocks, and ends the job if there is no room.
    """
    path = memory = None
    with ExitStack() as stack:
        if group.rank == 0 and hasattr(os, "posix_fallocate"):
            with suppress(OSError):
                file = stack.enter_context(tempfile.NamedTemporaryFile(prefix="adamas-", dir=_FOLDER))
                # Without reserved space, a full folder would kill the process that writes to the mapping.
                os.posix_fallocate(file.fileno(), 0, size)
                path = Path(file.name)
        path = group.gather(_TOPIC, path)[0]
        if path is not None:
            with suppress(OSError), path.open("r+b") as opened:
                memory = np.frombuffer(mmap.mmap(opened.fileno(), size), np.uint8)
        return memory if all(group.gather(_TOPIC, memory is not None)) else None
