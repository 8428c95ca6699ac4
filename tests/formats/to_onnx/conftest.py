from tests.formats.onnx.writer.conftest import exported, stirred  # noqa: F401
