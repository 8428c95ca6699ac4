"""Writing a model as ONNX, op by op."""

from adamas.formats.onnx.writer.writer import check_destination, write

__all__ = ["check_destination", "write"]
