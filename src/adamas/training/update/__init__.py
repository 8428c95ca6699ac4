"""The parts of an optimizer's step, which `training/optimizer_state.py` puts together.

`gradients.py` says which part of a weight a gradient covers, and `moments.py` what is kept for each weight.
`accumulation.py` adds up the gradients of several batches, and `averaging.py` keeps the weights' average.
"""
