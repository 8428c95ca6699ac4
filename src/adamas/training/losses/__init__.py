"""Building the graphs of the losses and metrics that an `Objective` has chosen.

`heads` scores one output, with `user_scores` for a user's functions, and `scores` joins the outputs with the
network's own losses. `added_losses` gives those to a user's step instead.
"""
