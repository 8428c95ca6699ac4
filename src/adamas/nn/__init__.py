"""Layers, losses, metrics and optimizers. All are written in ops, and know nothing of devices or kernels.

Building a network:
- `layer` and `scope` define what a layer is and what calling one does. `layers/` has the built-in ones, and
  explains how to add another. They use `activations`, `initializers`, `regularizers` and `constraints`.
  `modes` builds a layer that reads `scope.training` twice.
- `assembly` turns the calls between some inputs and outputs into a `network.Network`.
  `weight_table` lists its weights, and `nested` is the record of a model that was called as a layer.
- `one_step` makes a network take one time step.
- `masks` and `padding` keep the padding of sequences out of every result. They and `probabilities` analyse
  graphs, and keep their findings in a `node_cache`.

Training one:
- `weights` has the public `Weight`, and `weight_store` its locks.
- `optimization/` has the losses, metrics, optimizers and schedules that `fit` can be given.
- `probabilities` finds out from a graph whether an output holds probabilities or logits.
"""
