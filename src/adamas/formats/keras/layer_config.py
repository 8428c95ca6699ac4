"""A layer's configuration.

Each setting is read by the layer's converter, known to be harmless, or refused.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from adamas.errors import AdamasError
from adamas.formats.keras.compatibility import MALFORMED_ERRORS, CompatibilityReport, Problem, printable
from adamas.formats.keras.container import Version
from adamas.graph.value import Value
from adamas.nn.constraints import CONSTRAINTS, resolve_constraint
from adamas.nn.regularizers import L1, L1L2, L2, resolve_regularizer

# These name things, choose among equivalent implementations, or repeat what the inputs and weights say.
_HARMLESS = frozenset({
    "name", "trainable", "seed", "autocast", "batch_input_shape", "input_length", "fused", "synchronized",
    "rng_type", "implementation", "unroll", "use_cudnn", "unit_forget_bias", "renorm_momentum",
    "renorm_clipping",
})  # fmt: skip
_SWITCHES = ("sparse", "ragged", "optional", "stateful", "time_major", "renorm", "rms_scaling")
_REQUIRED_VALUES = {"data_format": "channels_last", "groups": 1, **dict.fromkeys(_SWITCHES, False)}
"""The only supported value of each of these settings, unless a converter reads it."""
_OTHER_FLOATS = ("float16", "bfloat16", "float64", "mixed_float16", "mixed_bfloat16")
_REGULARIZERS = {cls.__name__: cls for cls in (L1, L2, L1L2)}
_CONSTRAINTS = {cls.__name__: cls for cls in CONSTRAINTS.values()}

Functions = dict[str, Callable[[Value], Value]]
"""A layer's regularizers and constraints, by the names of their settings."""


def is_from_keras(record: Mapping[str, Any]) -> bool:
    """Return whether a record is of a class of Keras's, and not a user's class of the same name.

    HDF5 files do not give the module.
    """
    module = str(record.get("module", "keras"))
    return module.partition(".")[0] in ("keras", "tf_keras") and ">" not in str(record.get("registered_name"))


def read_function(key: str, setting: Any) -> Callable[[Value], Value] | None:
    """Return the regularizer or the constraint in the setting `key`, or None if Adamas lacks it."""
    is_regularizer = key.endswith("_regularizer")
    try:
        if isinstance(setting, str):
            return resolve_regularizer(setting) if is_regularizer else resolve_constraint(setting)
        cls = (_REGULARIZERS if is_regularizer else _CONSTRAINTS)[setting["class_name"]]
        return cls(**setting["config"]) if is_from_keras(setting) else None
    except (AdamasError, *MALFORMED_ERRORS):
        return None


@dataclass
class LayerConfig:
    """The settings of one layer that have not been read yet."""

    class_name: str
    _layer: str
    _unread: dict[str, Any]
    version: Version
    _report: CompatibilityReport
    functions: Functions = field(default_factory=dict)
    """The regularizers and constraints that `check_unread` has found."""

    def take(self, key: str, default: Any = None) -> Any:
        """Return a setting, and mark it as read."""
        return self._unread.pop(key, default)

    def put(self, key: str, setting: object) -> None:
        """Add a setting that the file implies."""
        self._unread[key] = setting

    def take_present(self, *keys: str) -> dict[str, Any]:
        """Take those of these settings that the file has. For the others, Adamas's defaults are Keras's."""
        return {key: self.take(key) for key in keys if key in self._unread}

    def take_rest(self) -> dict[str, Any]:
        """Take all the remaining settings."""
        return self.take_present(*(key for key in self._unread if key not in ("name", "trainable")))

    def of_inner_layer(self, record: Mapping[str, Any]) -> "LayerConfig":
        """Return the configuration of a layer that is itself a setting, such as Bidirectional's `layer`."""
        class_name = printable(record["class_name"])
        if not is_from_keras(record):
            class_name += " of your own"
        return LayerConfig(class_name, self._layer, dict(record["config"]), self.version, self._report)

    def refuse(self, key: str, value: object) -> None:
        self._report.add(f"{self.class_name} with {printable(key)}={value!r:.60}", self._layer)

    def ignore_in_training(self, what: str) -> None:
        self._report.add(what, self._layer, Problem.IGNORED_IN_TRAINING)

    def check_unread(self, *, can_penalize: bool = True) -> None:
        """Collect `functions`, and report every other unread setting, unless it is harmless.

        Unless the layer `can_penalize` its output, an activity regularizer is reported too.
        """
        for key, value in self._unread.items():
            if value is None or key in _HARMLESS or key.endswith("_initializer"):
                continue
            if key.endswith(("_regularizer", "_constraint")):
                if (function := read_function(key, value)) and (
                    can_penalize or key != "activity_regularizer"
                ):
                    self.functions[key] = function
                elif key.endswith("_regularizer"):  # A layer with an unknown constraint has been frozen.
                    self.ignore_in_training(printable(key))
            elif key == "dtype":
                policy = value["config"].get("name") if isinstance(value, dict) else value
                if policy in _OTHER_FLOATS:
                    self._report.add(str(policy), self._layer, Problem.OTHER_PRECISION)
                elif policy != "float32":
                    self.refuse("dtype", policy)
            elif value != _REQUIRED_VALUES.get(key):
                self.refuse(key, value)
