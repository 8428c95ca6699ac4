"""Rewriting a network over sequences as one that takes a single time step and a state, for `model.step`.

A step's outputs equal the last outputs of the whole network on the sequence so far. So no op between the
inputs and the outputs may mix time steps, except forward recurrent layers, causal convolutions, running sums
and causal attention. What those remember of earlier steps is concatenated into one state vector.

If any op needs the step's position, the state starts with that. Attention's *cache* comes last, with an
*entry* of all keys and values for each earlier step. A step reads the cache, but gives only the new entry.

`analysis` finds the time axes and refuses what cannot be stepped, and `builder` then makes the step. They
rewrite `attention` to use its cache, and read tables by `positions`.
"""

from adamas.nn.one_step.builder import StepBuilder, one_step

__all__ = ["StepBuilder", "one_step"]
