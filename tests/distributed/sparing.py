"""Ranks that share a few cores, and that would otherwise spend them on the same compiling and on polling."""

from adamas.devices import cache
from adamas.distributed import mpi
from adamas.files import cache_folder


def compile_in_turn():
    """Let one rank compile each kernel, and the others read it from the cache."""
    import fcntl  # Windows has none, and the tests that import this module must load there.

    fetch, locks = cache.fetch, cache_folder() / "locks"
    locks.mkdir(parents=True, exist_ok=True)

    def fetch_in_turn(key, build):
        with (locks / key).open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            return fetch(key, build)

    cache.fetch = fetch_in_turn


def spare_the_cores():
    """Compile in turn, and let a rank that waits soon sleep."""
    compile_in_turn()
    mpi._SPIN_SECONDS, mpi._SLEEP_SHARE = 0.002, 0.05
