"""How long a step takes on some number of devices."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Link:
    latency: float
    """The seconds of a tiny all-reduce between two ranks."""
    bandwidth: float
    """The bytes a second of a large one."""


@dataclass(frozen=True)
class Step:
    fixed: float
    """The seconds that do not shrink with the rows: packing weights, and the update."""
    per_row: float
    buckets: int
    bytes: int

    def seconds(self, batch: int, ranks: int, link: Link) -> float:
        """With no credit for overlap, which gains nothing where the same cores move the bytes."""
        messages = self.buckets * math.ceil(math.log2(ranks)) * link.latency
        transfer = 2 * (ranks - 1) / ranks * self.bytes / link.bandwidth
        return self.fixed + self.per_row * math.ceil(batch / ranks) + messages + transfer
