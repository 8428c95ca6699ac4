"""The order in which Keras 3 runs a functional model's calls, which attention makes visible.

`MultiHeadAttention` takes the masks off its input tensors, so only the calls before it still see them.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

CallKey = tuple[str, int]
"""A layer's name, and the number of one of its calls."""


def in_keras_order(
    dependencies: Mapping[CallKey, Sequence[CallKey]], ends: Sequence[CallKey]
) -> list[CallKey]:
    """Return the calls that `ends` need, those furthest from the outputs first. There must be no cycle."""
    finished: dict[CallKey, None] = {}
    pending = [(key, False) for key in reversed(ends)]
    while pending:
        key, is_expanded = pending.pop()
        if is_expanded:
            finished[key] = None
        elif key not in finished:
            pending += [(key, True), *((each, False) for each in reversed(dependencies.get(key, ())))]

    # A call is at least as deep as the later calls of its layer. Ties go to the call that got a depth first.
    depths: dict[CallKey, int] = {}
    layer_depths: dict[str, int] = defaultdict(int)
    for key in reversed(finished):
        depths[key] = layer_depths[key[0]] = max(depths.get(key, 0), layer_depths[key[0]])
        for each in dependencies.get(key, ()):
            depths[each] = max(depths.get(each, 0), depths[key] + 1)
    return sorted(depths, key=lambda key: -depths[key])
