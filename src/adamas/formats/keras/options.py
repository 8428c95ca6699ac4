"""A layer's settings. Each is read by its converter, known to be harmless, or refused."""

from collections.abc import Mapping
from typing import Any

from adamas.formats.keras.containers import Version
from adamas.formats.keras.findings import Findings, printable

# They name things, choose among equal ways to compute, or say what the inputs and the weights say too.
_HARMLESS = frozenset(
    {
        "name",
        "trainable",
        "seed",
        "autocast",
        "batch_input_shape",
        "input_length",
        "fused",
        "synchronized",
        "rng_type",
    }
    | {"implementation", "unroll", "use_cudnn", "unit_forget_bias", "renorm_momentum", "renorm_clipping"}
)
_ONLY: Mapping[str, object] = {
    "data_format": "channels_last",
    "groups": 1,
    **dict.fromkeys(
        ("sparse", "ragged", "optional", "stateful", "time_major", "renorm", "rms_scaling"), False
    ),
}
_OTHER_FLOATS = ("float16", "bfloat16", "float64", "mixed_float16", "mixed_bfloat16")


def is_from_keras(record: Mapping[str, Any]) -> bool:
    """A class of the user's may have the name of one of Keras's. HDF5 files do not give its module."""
    module = str(record.get("module", "keras"))
    return module.partition(".")[0] in ("keras", "tf_keras") and ">" not in str(record.get("registered_name"))


class Options:
    def __init__(
        self, kind: str, layer: str, config: Mapping[str, Any], version: Version, findings: Findings
    ) -> None:
        self.kind, self.version = kind, version
        self._layer, self._findings = layer, findings
        self._unread = dict(config)

    def __call__(self, key: str, default: Any = None) -> Any:
        return self._unread.pop(key, default)

    def given(self, *keys: str) -> dict[str, Any]:
        """Those that the file has. For the others, our defaults are Keras's."""
        return {key: self(key) for key in keys if key in self._unread}

    def rest(self) -> dict[str, Any]:
        return self.given(*(key for key in self._unread if key not in ("name", "trainable")))

    def within(self, record: Mapping[str, Any]) -> "Options":
        """Of a layer that is one of these settings."""
        kind = printable(record["class_name"]) + " of your own" * (not is_from_keras(record))
        return Options(kind, self._layer, record["config"], self.version, self._findings)

    def refuse(self, key: str, value: object) -> None:
        self._findings.refuse(f"{self.kind} with {printable(key)}={value!r:.60}", self._layer)

    def leave_out(self, what: str) -> None:
        self._findings.leave_out(what, self._layer)

    def finish(self) -> None:
        """Judge all that no converter has read."""
        for key, value in self._unread.items():
            if value is None or key in _HARMLESS or key.endswith(("_initializer", "_constraint")):
                continue
            if key.endswith("_regularizer"):
                self.leave_out(printable(key))
            elif key == "dtype":
                self._check_policy(value["config"].get("name") if isinstance(value, dict) else value)
            elif value != _ONLY.get(key):
                self.refuse(key, value)

    def _check_policy(self, policy: object) -> None:
        if policy in _OTHER_FLOATS:
            self._findings.compute_in_float32(str(policy), self._layer)
        elif policy != "float32":
            self.refuse("dtype", policy)
