"""The counter-based random generator, written once for NumPy's uint32 arrays and for kernels."""

from typing import Any, TypeVar

Bits = TypeVar("Bits", bound=Any)

RESOLUTION = 2**24
"""`uniform_bits` returns integers below this, which float32 holds exactly."""

_GOLDEN = 0x9E3779B9


def mix(bits: Bits) -> Bits:
    """Apply Chris Wellons's public-domain `lowbias32` permutation of 32 bits."""
    bits = (bits ^ (bits >> 16)) * 0x7FEB352D
    bits = (bits ^ (bits >> 15)) * 0x846CA68B
    return bits ^ (bits >> 16)  # type: ignore[no-any-return]


def row_key(key: Bits, stream: int, row: Bits) -> Bits:
    """Return the key of one row's numbers in one stream."""
    return mix(mix(key + (stream * _GOLDEN) % 2**32) ^ row)  # type: ignore[no-any-return]


def uniform_bits(key: Bits, element: Bits) -> Bits:
    """Return the random integer, below `RESOLUTION`, of one element of the row that has this key."""
    return mix(element * _GOLDEN + key) >> 8  # type: ignore[no-any-return]


def seeded_bits(seed: Bits, element: Bits) -> Bits:
    """Like `uniform_bits`, for a sequence whose seed is itself the random integer of another draw."""
    return uniform_bits(mix(seed), element)
