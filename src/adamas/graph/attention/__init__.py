"""Scaled dot-product attention, as ops that a device can compute without storing the matrix of scores.

`nodes` defines the ops, and `reference` computes them in float64. `spelled_out` writes attention in plain
ops, which serve tensors, higher derivatives and the targets that have no kernel for it. `gradients` has the
rules for differentiating the ops, and rewrites a graph for such a target.
"""
