"""Parsing a file's JSON into a tree of layers, and checking every class and setting on the way."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import starmap
from typing import Any

from adamas.errors import AdamasError
from adamas.formats.keras import layers
from adamas.formats.keras.calls import LayerFunction, MaskHandling
from adamas.formats.keras.compatibility import CompatibilityReport, Problem, printable
from adamas.formats.keras.connections import InboundNode, parse_inbound_node, parse_references
from adamas.formats.keras.container import KerasFile
from adamas.formats.keras.layer_config import Functions, LayerConfig, is_from_keras, read_function
from adamas.formats.keras.layers import operations
from adamas.formats.native.network_json import MAX_ENTRIES

MAX_DEPTH = 16

_MODEL_CLASSES = ("Sequential", "Functional", "Model")
_INPUT_DTYPES = ("float", "bfloat", "int", "uint", "bool")


@dataclass(eq=False)
class KerasLayer:
    """A layer, an op or a nested model, as the file describes it."""

    class_name: str
    key: str
    """Its name in the file, which is unique only within its model."""
    name: str
    """Its name in Adamas, which is unique in the whole network."""
    record: Mapping[str, Any]
    is_trainable: bool
    """Its own `trainable` setting."""
    is_frozen: bool
    """Whether it is frozen, by that setting or by an enclosing model."""
    is_op: bool = False
    is_supported: bool = False
    function: LayerFunction | None = None
    """Builds its ops. A model and a TimeDistributed have `children` instead."""
    masks: MaskHandling = MaskHandling.IGNORES
    keywords: tuple[str, ...] = ()
    takes_all_steps: bool = True
    functions: Functions = field(default_factory=dict)
    calls: list[InboundNode] = field(default_factory=list)
    children: list["KerasLayer"] = field(default_factory=list)
    input_shape: Any = None
    """The shape of its input, with the rows, if the file gives it."""
    input_dtype: str = "float32"
    inputs: Any = None
    """For a functional model, nested references to its inputs."""
    outputs: Any = None
    first_call: int | None = 0
    """The number of its first call in the enclosing model's outputs, or None if it must be inferred."""
    weights_path: str = ""
    """In a zip, the HDF5 group that holds its weights."""
    original: "KerasLayer | None" = None
    """If the layer is shared between models, its first occurrence, which has the weights."""

    def walk(self) -> Iterator["KerasLayer"]:
        """Yield this layer and then all that it contains, depth first."""
        yield self
        for child in self.children:
            yield from child.walk()


def parse_model(file: KerasFile, report: CompatibilityReport) -> KerasLayer:
    """Return the root of the tree. Unsupported layers are recorded in `report`, and not raised."""
    if file.model["class_name"] not in _MODEL_CLASSES or not is_from_keras(file.model):
        raise AdamasError(
            f"it holds a {printable(file.model['class_name'])}, whose layers are joined by code of your "
            "own. Only Sequential and functional models can be loaded."
        )
    return _TreeParser(file, report).parse(file.model, [])


class _TreeParser:
    def __init__(self, file: KerasFile, report: CompatibilityReport) -> None:
        self._file = file
        self._report = report
        self._is_keras_2 = file.version[0] == 2
        self._name_counts: dict[str, int] = {}

    def parse(self, record: Mapping[str, Any], parents: list[KerasLayer]) -> KerasLayer:
        """Parse one layer and its children. `parents` are the layers around it, from the root down."""
        if len(parents) > MAX_DEPTH or len(self._name_counts) > MAX_ENTRIES:
            raise AdamasError(
                f"it is past the limits of {MAX_ENTRIES:,} layers, in models nested {MAX_DEPTH} deep."
            )
        class_name = printable(record["class_name"])
        settings = record["config"]
        if isinstance(settings, list):  # A Sequential, before Keras 2.2.
            settings = {"layers": settings}
        key = record.get("name") or settings.get("name") or class_name.lower()
        name = self._unique_name(key, parents)
        is_trainable, is_frozen = self._training_flags(class_name, name, settings, parents)
        layer = KerasLayer(class_name, key, name, record, is_trainable, is_frozen)
        layer.calls = [parse_inbound_node(node) for node in record.get("inbound_nodes", ())]
        layer.input_shape = settings.get("batch_input_shape")
        config = LayerConfig(class_name, name, dict(settings), self._file.version, self._report)
        layer.functions = config.functions
        if not is_from_keras(record) or ">" in class_name:
            self._report.add(f"{class_name}, a class of your own, whose code is never run", name)
        elif class_name in _MODEL_CLASSES:
            self._parse_model(layer, config, parents)
        elif class_name == "TimeDistributed":
            layer.children = [self.parse(config.take("layer"), [*parents, layer])]
            layer.masks = MaskHandling.PASSES_ON
            layer.is_supported = True
            config.check_unread()
        elif class_name == "InputLayer":
            _parse_input_layer(layer, config)
        else:
            self._convert(layer, config, parents)
        if layer.is_supported and not layer.is_op:
            _check_call_keywords(layer, config)
        return layer

    def _unique_name(self, key: str, parents: list[KerasLayer]) -> str:
        if not parents:
            return printable(key)
        name = printable(key).replace("/", ".")
        if name in self._name_counts and len(parents) > 1:
            name = f"{parents[-1].name}.{name}"
        while name in self._name_counts:
            self._name_counts[name] += 1
            name = f"{name}_{self._name_counts[name]}"
        self._name_counts[name] = 0
        return name

    def _training_flags(
        self, class_name: str, name: str, settings: Mapping[str, Any], parents: list[KerasLayer]
    ) -> tuple[bool, bool]:
        """Return whether a layer is marked as trainable, and whether it is loaded frozen."""
        directions = []
        if class_name == "Bidirectional":
            directions = [settings[key]["config"] for key in ("layer", "backward_layer") if settings.get(key)]
        all_settings = [settings, *directions]
        is_trainable = all(part.get("trainable", True) for part in all_settings)
        # Freezing a model marks its layers too. In Keras 3, a layer that is then unfrozen trains.
        overriding = parents if self._is_keras_2 else parents[:1]
        is_frozen = not is_trainable or not all(parent.is_trainable for parent in overriding)
        constraints = [
            (k, v) for part in all_settings for k, v in part.items() if k.endswith("_constraint") and v
        ]
        if not is_frozen and not all(starmap(read_function, constraints)):
            is_frozen = True  # Training would break the constraint.
            self._report.add("a constraint on its weights", name, Problem.FROZEN)
        elif len({direction.get("trainable", True) for direction in directions}) > 1:
            self._report.add("the freezing of only one direction", name, Problem.FROZEN)
        return is_trainable, is_frozen

    def _parse_model(self, model: KerasLayer, config: LayerConfig, parents: list[KerasLayer]) -> None:
        records = list(config.take("layers"))
        order = list(range(len(records)))
        if not parents:  # The root's own layers are named first, so that nested ones cannot take their names.
            order.sort(key=lambda index: records[index]["class_name"] in _MODEL_CLASSES)
        children = {index: self.parse(records[index], [*parents, model]) for index in order}
        model.children = [children[index] for index in range(len(records))]
        if model.class_name == "Sequential":
            declared = config.take("build_input_shape")
            built = (model.record.get("build_config") or {}).get("input_shape")
            model.input_shape = model.children[0].input_shape or declared or built
        else:
            model.inputs = parse_references(config.take("input_layers"))
            model.outputs = parse_references(config.take("output_layers"))
            shapes = (child.input_shape for child in model.children if child.class_name == "InputLayer")
            model.input_shape = next(shapes, None)
        if self._is_keras_2:
            model.first_call = None
        elif model.class_name != "Sequential":
            model.first_call = 1
        model.is_supported = True
        config.check_unread(can_penalize=bool(parents))

    def _convert(self, layer: KerasLayer, config: LayerConfig, parents: list[KerasLayer]) -> None:
        """Find the converter of a plain layer or an op, and let it read the configuration."""
        class_name = layer.class_name
        # Ops and layers share names, such as Add. Only layers have a `trainable`, and some dropouts lack it.
        is_keras_op = (
            not self._is_keras_2 and "trainable" not in layer.record["config"] and "Dropout" not in class_name
        )
        layer.is_op = is_keras_op or class_name in operations.TENSORFLOW_CONVERTERS
        converter = (operations.CONVERTERS if is_keras_op else layers.CONVERTERS).get(class_name)
        if converter is None:
            what = f"the op {class_name}" if is_keras_op else class_name
            self._report.add("Lambda, whose code is never run" if what == "Lambda" else what, layer.name)
            return
        is_stepwise = any(parent.class_name == "TimeDistributed" for parent in parents)
        if "Conv" in class_name and self._file.backend == "theano":
            self._report.add(f"{class_name} from Theano, which mirrors kernels", layer.name)
        with self._report.refusing(class_name, layer.name):
            layer.function = converter.convert(config)
            layer.masks, layer.keywords = converter.masks, converter.keywords
            layer.takes_all_steps = converter.takes_all_steps
            layer.is_supported = True
            config.check_unread(can_penalize=not is_stepwise)
        if class_name.startswith(
            "Depthwise"
        ):  # Its kernel has the depthwise settings, and ignores any others.
            others = {key: each for key, each in layer.functions.items() if not key.startswith("kernel_")}
            layer.functions = {key.replace("depthwise_", "kernel_"): each for key, each in others.items()}


def _parse_input_layer(layer: KerasLayer, config: LayerConfig) -> None:
    layer.input_shape = config.take("batch_shape", layer.input_shape)
    layer.input_dtype = str(config.take("dtype") or "float32")
    layer.is_supported = True
    if not layer.input_dtype.startswith(_INPUT_DTYPES):
        config.refuse("dtype", layer.input_dtype)
    config.check_unread()


def _check_call_keywords(layer: KerasLayer, config: LayerConfig) -> None:
    for call in layer.calls:
        for key, value in call.kwargs.items():
            is_supported = key in ("mask", "initial_state", *layer.keywords)
            is_supported |= key == "training" and value is False
            if value is not None and not is_supported:
                config.refuse(key, value)
