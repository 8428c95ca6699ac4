"""Writing a model as ONNX, op by op."""

from adamas.formats.to_onnx.writer import check_destination, write

__all__ = ["check_destination", "write"]
