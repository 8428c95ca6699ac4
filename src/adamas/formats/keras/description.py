"""A file's JSON as a tree of layers, with every class and setting judged on the way."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from adamas.errors import AdamasError
from adamas.formats.keras import activations, general, merging, noise, operations, recurrent, shaping, sliding
from adamas.formats.keras.calls import Kind, Masks, Step
from adamas.formats.keras.containers import Stored
from adamas.formats.keras.findings import Findings, printable
from adamas.formats.keras.options import Options, is_from_keras
from adamas.formats.keras.wiring import Node, node_of, with_sources
from adamas.formats.native.network_json import MAX_ENTRIES

MAX_DEPTH = 16

LAYERS: Mapping[str, Kind] = {
    name: kind
    for family in (activations, general, merging, noise, recurrent, shaping, sliding)
    for name, kind in family.KINDS.items()
}
_MODELS = ("Sequential", "Functional", "Model")
_INPUT_TYPES = ("float", "bfloat", "int", "uint", "bool")


@dataclass(eq=False)
class Part:
    """A layer, an op, or a model."""

    kind: str
    key: str
    """What the file calls it, which is unique only within its model."""
    name: str
    record: Mapping[str, Any]
    is_trainable: bool
    is_frozen: bool
    """Also through a model that holds it."""
    is_op: bool = False
    is_refused: bool = True
    step: Step | None = None
    masks: Masks = Masks.OWN
    nodes: list[Node] = field(default_factory=list)
    parts: list["Part"] = field(default_factory=list)
    shape: Any = None
    """Of its input, with the rows, where the file gives it."""
    dtype: str = "float32"
    """Of its input."""
    inputs: Any = None
    outputs: Any = None
    first_call: int | None = 0
    """The number by which the outputs of its model know its first call. None if the file alone can tell."""
    path: str = ""
    """Of its group of weights, in a zip."""
    twin: "Part | None" = None
    """The same layer in another model, which has the weights."""

    def walk(self) -> Iterator["Part"]:
        yield self
        for part in self.parts:
            yield from part.walk()


def described(stored: Stored, findings: Findings) -> Part:
    if stored.model["class_name"] not in _MODELS or not is_from_keras(stored.model):
        raise AdamasError(
            f"it holds a {printable(stored.model['class_name'])}, whose layers are joined by code of your "
            "own. Only Sequential and functional models can be loaded."
        )
    return _Describer(stored, findings).part(stored.model, [])


class _Describer:
    def __init__(self, stored: Stored, findings: Findings) -> None:
        self._stored, self._findings = stored, findings
        self._is_keras_2 = stored.version[0] == 2
        self._names: dict[str, int] = {}

    def part(self, record: Mapping[str, Any], outer: list[Part]) -> Part:
        if len(outer) > MAX_DEPTH or len(self._names) > MAX_ENTRIES:
            raise AdamasError(
                f"it is past the limits of {MAX_ENTRIES:,} layers, in models nested {MAX_DEPTH} deep."
            )
        kind, config = printable(record["class_name"]), record["config"]
        config = {"layers": config} if isinstance(config, list) else config  # A Sequential, before Keras 2.2.
        key = record.get("name") or config.get("name") or kind.lower()
        inner = [config.get(key) for key in ("layer", "backward_layer") if kind == "Bidirectional"]
        configs = [config, *(each["config"] for each in inner if each)]
        is_trainable = all(each.get("trainable", True) for each in configs)
        # Freezing a model marks its layers too. In Keras 3, one that is then unfrozen trains.
        is_frozen = not is_trainable or any(
            not o.is_trainable for o in outer[: None if self._is_keras_2 else 1]
        )
        part = Part(kind, key, self._named(key, outer), record, is_trainable, is_frozen)
        if not is_frozen and any(v for each in configs for k, v in each.items() if k.endswith("_constraint")):
            part.is_frozen = True  # Training would break the constraint.
            self._findings.freeze("a constraint on its weights", part.name)
        elif len({each.get("trainable", True) for each in configs[1:]}) > 1:
            self._findings.freeze("the freezing of only one direction", part.name)
        part.nodes = [node_of(node) for node in record.get("inbound_nodes", ())]
        part.shape = config.get("batch_input_shape")
        options = Options(kind, part.name, config, self._stored.version, self._findings)
        if not is_from_keras(record) or ">" in kind:
            self._findings.refuse(f"{kind}, a class of your own, whose code is never run", part.name)
        elif kind in _MODELS:
            self._model(part, options, outer)
        elif kind == "TimeDistributed":
            part.parts, part.is_refused = [self.part(options("layer"), [*outer, part])], False
            part.masks = Masks.KEPT
            options.finish()
        else:
            self._layer(part, options, any(each.kind == "TimeDistributed" for each in outer))
        if not part.is_op:
            self._check_keywords(part, options)
        return part

    def _named(self, key: str, outer: list[Part]) -> str:
        if not outer:
            return printable(key)
        name = printable(key).replace("/", ".")
        if name in self._names and len(outer) > 1:
            name = f"{outer[-1].name}.{name}"
        while name in self._names:
            self._names[name] += 1
            name = f"{name}_{self._names[name]}"
        self._names[name] = 0
        return name

    def _model(self, part: Part, options: Options, outer: list[Part]) -> None:
        records = options("layers")
        if not outer:  # Its own layers keep their names, whatever those of nested models are called.
            records, flat = list(records), [r for r in records if r["class_name"] not in _MODELS]
            made = {id(record): self.part(record, [part]) for record in flat}
            part.parts = [made.get(id(record)) or self.part(record, [part]) for record in records]
        else:
            part.parts = [self.part(record, [*outer, part]) for record in records]
        if part.kind == "Sequential":
            built = (part.record.get("build_config") or {}).get("input_shape")
            part.shape = part.parts[0].shape or options("build_input_shape") or built
            options("build_input_shape")
        else:
            part.inputs, part.outputs = (
                with_sources(options(key)) for key in ("input_layers", "output_layers")
            )
            part.shape = next((each.shape for each in part.parts if each.kind == "InputLayer"), None)
        part.first_call = None if self._is_keras_2 else int(part.kind != "Sequential")
        part.is_refused = False
        options.finish()

    def _layer(self, part: Part, options: Options, is_in_steps: bool) -> None:
        if part.kind == "InputLayer":
            part.shape, part.is_refused = options("batch_shape", part.shape), False
            part.dtype = str(options("dtype") or "float32")
            if not part.dtype.startswith(_INPUT_TYPES):
                options.refuse("dtype", part.dtype)
            return options.finish()
        # Ops and layers share names, such as Add. Layers, but for some dropouts, say if they are trainable.
        is_keras_op = (
            not self._is_keras_2 and "trainable" not in part.record["config"] and "Dropout" not in part.kind
        )
        part.is_op = is_keras_op or part.kind in operations.TENSORFLOW
        kinds = operations.KINDS if is_keras_op else operations.TENSORFLOW if part.is_op else LAYERS
        if (kind := kinds.get(part.kind)) is None:
            what = f"the op {part.kind}" if is_keras_op else part.kind
            return self._findings.refuse(what + ", whose code is never run" * (what == "Lambda"), part.name)
        if is_in_steps and not kind.is_stepwise:
            return self._findings.refuse(f"{part.kind} inside TimeDistributed", part.name)
        if "Conv" in part.kind and self._stored.backend == "theano":
            self._findings.refuse(f"{part.kind} from Theano, which mirrors kernels", part.name)
        with self._findings.refusing(part.kind, part.name):
            part.step, part.masks, part.is_refused = kind.convert(options), kind.masks, False
            options.finish()
        return None

    def _check_keywords(self, part: Part, options: Options) -> None:
        for key, value in (pair for node in part.nodes for pair in node.kwargs.items()):
            is_known = key in ("mask", "initial_state") or (key == "training" and value is False)
            if value is not None and not is_known and not part.is_refused:
                options.refuse(key, value)
