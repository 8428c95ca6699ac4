"""Attention with heads. `test_attention.py` has the other masks and layouts."""

from tests.support.against_keras import SERIES, Case

CASES = {
    "causal self-attention": Case(
        SERIES, lambda lib, x: lib.MultiHeadAttention(2, 4, 3)(x, x, use_causal_mask=True)
    ),
    "grouped cross-attention": Case(
        [SERIES, (4, 3)], lambda lib, x, memory: lib.GroupQueryAttention(2, 4, 2)(x, memory)
    ),
}
