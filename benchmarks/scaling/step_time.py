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
class Traffic:
    messages: int
    bytes: int
    """That each rank receives."""


@dataclass(frozen=True)
class Step:
    fixed: float
    """The seconds that do not shrink with the rows: packing weights, and the update."""
    per_row: float

    def seconds(self, batch: int, ranks: int, traffic: Traffic, link: Link) -> float:
        """With no credit for overlap, nor for the updates that ranks share out."""
        messages = traffic.messages * math.ceil(math.log2(ranks)) * link.latency
        return (
            self.fixed + self.per_row * math.ceil(batch / ranks) + messages + traffic.bytes / link.bandwidth
        )
