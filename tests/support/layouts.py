"""Arrays in every order, with any steps."""

import numpy as np
from hypothesis import strategies as st

import adamas as ad
from tests.support.guarded import fenced


@st.composite
def layouts(draw, rank):
    """Draw a step for each axis, and the axes' order in memory."""
    steps = [draw(st.sampled_from([1, 1, 1, 2, -1, -3])) for _ in range(rank)]
    return steps, draw(st.one_of(st.just(range(rank)), st.permutations(range(rank))))


def whole_shape(shape, layout):
    steps, order = layout
    return [shape[axis] * abs(steps[axis]) for axis in order]


def view_in(whole, layout):
    """Return the view of an array or a tensor that has this layout."""
    steps, order = layout
    return whole.transpose(np.argsort(order).tolist())[(*(slice(None, None, step) for step in steps), ...)]


class Twins:
    """The same numbers in the same layout, as a view of a NumPy array and as one of a tensor.

    On the CPU the tensor ends at a forbidden page. The numbers are small and whole, so sums are exact.
    """

    def __init__(self, data, shape, device):
        layout = data.draw(layouts(len(shape)))
        random = np.random.default_rng(data.draw(st.integers(0, 9)))
        self.whole = np.asarray(random.integers(-4, 5, whole_shape(shape, layout)), np.float32)
        self.whole_tensor = ad.tensor(fenced(self.whole), device, copy=device != "cpu")
        self.array, self.tensor = view_in(self.whole, layout), view_in(self.whole_tensor, layout)

    def assert_alike(self):
        """Outside the views too."""
        assert_same(self.whole_tensor, self.whole)


def assert_same(tensor, array):
    assert isinstance(tensor, ad.Tensor)
    np.testing.assert_array_equal(tensor.numpy(), np.asarray(array), strict=True)
