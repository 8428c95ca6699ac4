"""A model of the time that a step takes on a number of ranks."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Link:
    latency: float
    """The seconds of a tiny all-reduce between two ranks."""
    bandwidth: float
    """The bytes per second of a large all-reduce."""


@dataclass(frozen=True)
class Traffic:
    messages: int
    bytes: int
    """The bytes that each rank receives in a step."""


@dataclass(frozen=True)
class Step:
    fixed: float
    """The seconds that do not shrink with the rows: packing weights, and the update."""
    per_row: float

    def seconds(self, batch: int, ranks: int, traffic: Traffic, link: Link) -> float:
        """Predict a step's time, with no credit for overlap, nor for the updates that ranks share out."""
        messages = traffic.messages * math.ceil(math.log2(ranks)) * link.latency
        return (
            self.fixed + self.per_row * math.ceil(batch / ranks) + messages + traffic.bytes / link.bandwidth
        )
