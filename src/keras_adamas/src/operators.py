"""The operators, the indexing and the array methods of a tensor."""


class Operators:
    """The part of `Tensor` that is written in ops. The ops import `Tensor`, so look them up when called."""
