from types import SimpleNamespace

import numpy as np
import pytest

from tests.conftest import missing
from tests.support.model_files import interpreted_model

_TYPES = {"tensor(float)": np.float32, **{f"tensor({name})": name for name in ("int64", "int32", "uint8")}}


class Exported:
    """A model's file, checked, and opened by ONNX Runtime with its usual optimizations."""

    def __init__(self, tools, model, path, **options):
        model.export(path, **options)
        self.model, self.path, self.proto = model, path, tools.onnx.load(path)
        tools.onnx.checker.check_model(self.proto, full_check=True)
        settings = tools.runtime.SessionOptions()
        settings.intra_op_num_threads, settings.log_severity_level = 1, 4
        self.session = tools.runtime.InferenceSession(path, settings, ["CPUExecutionProvider"])
        self.metadata = self.session.get_modelmeta().custom_metadata_map
        self.ops = [node.op_type for node in self.proto.graph.node]

    def run(self, feed):
        return self.session.run(None, feed)

    def __call__(self, *x):
        ports = zip(self.session.get_inputs(), x, strict=True)
        return self.run({port.name: np.asarray(array, _TYPES[port.type]) for port, array in ports})

    def agrees(self, *x, within=1e-5, compiled=False):
        """Compare the file's outputs with the interpreter's, or with those of `predict` if `compiled`."""
        x = [np.asarray(array, np.float32) for array in x]
        if compiled:
            wanted = self.model.predict(x if len(x) > 1 else x[0])
        else:
            wanted = [y.astype(np.float32) for y in interpreted_model(self.model, *x)]
        for found, y in zip(self(*x), wanted if isinstance(wanted, list) else [wanted], strict=True):
            np.testing.assert_allclose(found, y, rtol=0, atol=within * max(1, abs(y).max()), strict=True)


@pytest.fixture
def exported(tmp_path):
    try:
        import onnx
        import onnxruntime
    except ImportError:
        missing("onnx and onnxruntime are not installed")
    tools = SimpleNamespace(onnx=onnx, runtime=onnxruntime)
    return lambda model, **options: Exported(tools, model, tmp_path / "model.onnx", **options)


@pytest.fixture
def stirred():
    """Moves every weight and statistic away from its first value, such as 0 or 1."""

    def stir(model):
        random = np.random.default_rng(0)
        weights = model.get_weights()
        model.set_weights(
            [
                w * random.uniform(0.6, 1.8, w.shape)
                if w.ndim > 1 and w.any()
                else w + random.uniform(-0.3, 0.3, w.shape)
                for w in weights
            ]
        )
        return model

    return stir
