"""The built-in layers, with a file for each family. `spatial/` has convolutions, pools and image layers.

To add a layer, copy `Dense` in `core.py`:

1. Derive a class from `Layer`, and decorate it with `@layer_class`, which makes it a frozen dataclass. Its
   fields are its arguments, with Keras's names and defaults.
2. Check the arguments in `_check_arguments`, so that a mistake is reported at the line that made it. Fields
   of the types `bool`, `ActivationLike` and `InitializerLike` are checked for you.
3. Write `build(self, x, scope)` in `adamas.graph.ops`, and declare weights with `scope.weight`, in Keras's
   order. The layer needs no gradient, kernel, file format or exporter: all of those work on its ops.
4. Give it a docstring with its formula, arguments, shapes, weights and an example, which the tests run.
5. Export it in `adamas/__init__.pyi`, and give it a case in `tests/nn/layers/cases/`.

Ops leave the padding of masked sequences out by themselves. A layer with an op that cannot, such as a
convolution, sets `_applies_mask = True` and uses `scope.mask`, as `Conv1D` does. A random layer takes a
stream from `scope._random_stream()`, as `Dropout` does. A layer of several inputs sets `takes_list = True`.
"""
