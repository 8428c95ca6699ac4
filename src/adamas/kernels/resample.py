"""Resizing one axis by a band matrix, on any device. Vectors lie along the axes after it."""

import math

from adamas.graph.spatial.bands import Band
from adamas.kernels.frame import BaseFrame

_UNROLLED_TAPS = 8


def resample(f: BaseFrame) -> None:
    axis: int = f.anchor.attrs["axis"]
    band: Band = f.anchor.attrs["band"]
    (count, taps), after = band.weights.shape, math.prod(f.anchor.shape[axis + 1 :])
    source, starts, weights = f.input(0, (0, band.length, after)), f.input(1), f.input(2)
    only_adds, skips_none = bool((band.weights == 1).all()), bool(band.weights.all())
    for at, lanes in f.elements(f.anchor, math.gcd(after, f.fused.longest_run())):
        outer, place, inner = at.digits((0, count, after))
        start = f.index(f.convert(f.load(starts[place]), "int32"), 0, band.length - taps)
        total = f.variable(f.literal(-0.0, lanes=lanes))
        for tap in f.range(taps, unroll=taps <= _UNROLLED_TAPS):
            entry, weight = f.load(source[outer, start + tap, inner], lanes), f.load(weights[place, tap])
            if not skips_none:
                entry = f.select(f.apply("equal", weight, 0), 0, entry)
            total.set(total.get() + entry if only_adds else f.fma(entry, weight, total.get()))
        f.fused.finish(at, lanes, total.get())


GENERATORS = {"resample": resample}
