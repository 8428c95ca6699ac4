"""Memory that all the ranks map, where they are on one machine."""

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


def mapped(ranks: ProcessGroup, size: int) -> NDArray[np.uint8] | None:
    """None on all ranks unless all can map it. MPI's own windows block, and end the job if room lacks."""
    path = memory = None
    with ExitStack() as stack:
        if ranks.rank == 0 and hasattr(os, "posix_fallocate"):
            with suppress(OSError):
                file = stack.enter_context(tempfile.NamedTemporaryFile(prefix="adamas-", dir=_FOLDER))
                os.posix_fallocate(file.fileno(), 0, size)  # Or a full folder would kill whoever writes.
                path = Path(file.name)
        if (path := ranks.gather(_TOPIC, path)[0]) is not None:
            with suppress(OSError), path.open("r+b") as opened:
                memory = np.frombuffer(mmap.mmap(opened.fileno(), size), np.uint8)
        return memory if all(ranks.gather(_TOPIC, memory is not None)) else None
