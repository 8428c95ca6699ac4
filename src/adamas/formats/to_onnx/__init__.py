"""Writing a model as ONNX, op by op."""

from adamas.formats.to_onnx.writer import write

__all__ = ["write"]
