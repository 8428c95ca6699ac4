"""Reading and writing models as files.

- `native/` is Adamas's own file, which `save` writes and `load` reads. Its `Contents` is what every reader
  returns and every writer takes.
- `keras/` and `onnx/reader/` import other tools' models, and `onnx/writer/` and `c/` export to them.
  `foreign` chooses among these by a file's suffix: add a new format to its tables.
- `pipeline/` describes a model's preprocessing in the few operations that the exporters implement.
- `lengths` rebuilds a network that takes sequences of any length for one length, and `jacobian` derives the
  network of its Jacobian.
"""
