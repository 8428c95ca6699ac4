"""Finding and reading each layer's arrays.

A zip has a group for each layer, named after its class and its position. An HDF5 file has a list of weights'
names for each top-level layer, in which only the order can be trusted.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adamas.devices.base import require_on_host
from adamas.errors import AdamasError
from adamas.formats.keras.calls import PROJECTIONS, LayerWeights
from adamas.formats.keras.compatibility import printable
from adamas.formats.keras.container import KerasFile
from adamas.formats.keras.hdf5 import Hdf5File
from adamas.formats.keras.layer_tree import KerasLayer
from adamas.graph.batch_norm import SETTLED
from adamas.nn.network import Role, WeightSpec

_LAYER_FOLDERS = ("layers", "_layer_checkpoint_dependencies")
"""The group under which a zip keeps a model's layers. The second is Keras 2.13's."""
_NO_PATH = "?"
_NAME_ENDINGS = frozenset(
    {"kernel", "bias", "gamma", "beta", "mean", "variance", "embeddings", "alpha", "count"}
)

WeightsByLayer = Mapping[KerasLayer, LayerWeights]
WeightPaths = Iterator[tuple[WeightSpec, str]]


def locate_weights(model: KerasLayer, file: KerasFile) -> None:
    """Set each layer's `weights_path`, and its `original` if several models share it."""
    if file.is_zip:
        _assign_groups(model, _subgroups(file.weights), defaultdict(list))
        return
    originals: dict[str, KerasLayer] = {}
    for layer in model.walk():
        shared_id = layer.record.get("shared_object_id")
        if shared_id is not None and originals.setdefault(repr(shared_id), layer) is not layer:
            layer.original = originals[repr(shared_id)]


def _subgroups(hdf5: Hdf5File) -> dict[str, set[str]]:
    """Return the names under each path, with the levels that a name with backslashes only implies."""
    subgroups: dict[str, set[str]] = defaultdict(set)
    for path in hdf5.groups:
        while path:
            path, _, name = path.rpartition("/")
            if name in subgroups[path]:
                break
            subgroups[path].add(name)
    return subgroups


def _join(*names: str) -> str:
    return "/".join(filter(None, names))


def _assign_groups(
    model: KerasLayer, subgroups: Mapping[str, set[str]], seen: dict[tuple[str, str], list[KerasLayer]]
) -> None:
    """Match the layers in `model` with a zip's groups. `seen` has the layers so far, by class and key.

    Groups are named dense, dense_1 and so on. Versions skip different numbers, so only their order counts.
    A shared layer is stored only where it first occurs, so too few groups mean that a layer is shared.
    """
    folders = (_join(model.weights_path, name) for name in _LAYER_FOLDERS)
    folder = next((path for path in folders if path in subgroups), _NO_PATH)
    groups_by_class = defaultdict(list)
    for name in sorted(subgroups.get(folder, ()), key=lambda name: (len(name), name)):
        groups_by_class[re.sub(r"_\d+$", "", name).replace("_", "")].append(_join(folder, name))
    if model.class_name == "TimeDistributed":
        path = _join(model.weights_path, "layer")
        groups_by_class[model.children[0].class_name.lower()] = [path] if path in subgroups else []
    layers = [layer for layer in model.children if not layer.is_op]
    remaining = Counter(layer.class_name for layer in layers)
    for layer in layers:
        # Some versions give GroupedQueryAttention its public name in the description, but not here.
        groups = groups_by_class[layer.class_name.lower().replace("groupquery", "groupedquery")]
        namesakes = seen[layer.class_name, layer.key]
        if len(groups) < remaining[layer.class_name] and namesakes:
            if len(namesakes) > 1 and layer.function:
                raise AdamasError(
                    f"it is unclear which of its layers named {layer.key!r:.80} are shared. Name them apart."
                )
            layer.weights_path = _NO_PATH
            layer.original = namesakes[0]
        else:
            layer.weights_path = groups.pop(0) if groups else _NO_PATH
            namesakes.append(layer)
        remaining[layer.class_name] -= 1
        _assign_groups(layer, subgroups, seen)


def read_weights(model: KerasLayer, weights: WeightsByLayer, file: KerasFile) -> list[NDArray[Any]]:
    """Return an array for each weight, in order. Nothing is allocated until all are known to be there."""
    hdf5 = file.weights
    paths = dict(_paths_in_zip(weights, hdf5) if file.is_zip else _paths_in_hdf5(model, weights, file))
    size = sum(hdf5.stored_bytes(path, w.value.shape, f"the weight {w.name}") for w, path in paths.items())
    if size > hdf5.size:
        raise AdamasError(f"it is damaged: its weights take {size:,} bytes, but it has only {hdf5.size:,}.")
    count = sum(weight.value.size for weight in paths)
    require_on_host(4 * count, f"Reading its {count:,} parameters", "Free some memory.")
    arrays = []
    for layer_weights in weights.values():
        by_name = dict(layer_weights.constants)
        for name, weight in layer_weights.weights.items():
            if weight in paths:
                by_name[name] = hdf5.floats(paths[weight])
            elif name == "mass":  # BatchNormalization's hidden weight, which Keras lacks.
                is_untrained = not by_name["moving_mean"].any() and (by_name["moving_variance"] == 1).all()
                by_name[name] = np.full(weight.value.shape, 0 if is_untrained else SETTLED, np.float32)
            if not np.isfinite(by_name[name]).all():
                raise AdamasError(f"its weight {weight.name} holds a value that is not finite in float32.")
            arrays.append(by_name[name])
    return arrays


def _stored_weights(layer: KerasLayer, weights: WeightsByLayer) -> dict[str, WeightSpec]:
    """Return the weights of a layer that Keras has too, by their short names."""
    layer_weights = weights.get(layer.original or layer)
    if layer_weights is None:
        return {}
    return {name: weight for name, weight in layer_weights.weights.items() if weight.role is not Role.HIDDEN}


def _pair(layer: KerasLayer, weights: list[WeightSpec], paths: list[str], hdf5: Hdf5File) -> WeightPaths:
    count = sum(path in hdf5.arrays for path in paths)
    if len(weights) != count or count != len(paths):
        raise AdamasError(
            f"it is damaged: the layer {layer.name!r} needs {len(weights)} weights, but the file has {count}."
        )
    return zip(weights, paths, strict=True)


def _subgroup_prefixes(layer: KerasLayer, groups: Container[str]) -> dict[str, str]:
    """Return each subgroup of a layer in a zip, with the prefix of the names of the weights that it holds."""
    if layer.class_name == "Bidirectional":
        return {"forward_layer/cell": "forward", "backward_layer/cell": "backward"}
    if "query" not in layer.keywords:
        return {"cell" if layer.class_name in ("GRU", "LSTM", "SimpleRNN") else "": ""}
    # A projection is stored under the name of its attribute, which is private in some classes and versions.
    return {
        f"{'' if _join(layer.weights_path, f'{name}_dense/vars') in groups else '_'}{name}_dense": name
        for name in PROJECTIONS
    }


def _paths_in_zip(weights: WeightsByLayer, hdf5: Hdf5File) -> WeightPaths:
    counts = Counter(path.rpartition("/")[0] for path in hdf5.arrays)
    for layer in weights:
        if layer.is_op:
            continue
        for subgroup, prefix in _subgroup_prefixes(layer, counts).items():
            group = _join(layer.weights_path, subgroup, "vars")
            specs = [w for name, w in _stored_weights(layer, weights).items() if name.startswith(prefix)]
            yield from _pair(layer, specs, [f"{group}/{n}" for n in range(counts[group])], hdf5)


def _paths_in_hdf5(model: KerasLayer, weights: WeightsByLayer, file: KerasFile) -> WeightPaths:
    def by_trainability(layer: KerasLayer) -> tuple[list[WeightSpec], list[WeightSpec]]:
        """Return the weights that Keras would train, which it lists first, and the others."""
        specs = _stored_weights(layer, weights).values()
        trained = [weight for weight in specs if weight.role is Role.TRAINED]
        others = [weight for weight in specs if weight.role is not Role.TRAINED]
        for child_trained, child_others in map(by_trainability, layer.children):
            trained += child_trained
            others += child_others
        if not layer.is_trainable and (file.version[0] == 2 or not layer.children):
            return [], trained + others
        return trained, others

    for layer in model.children:
        if file.version[0] == 3 and not layer.is_trainable:
            specs = [weight for inner in layer.walk() for weight in _stored_weights(inner, weights).values()]
        else:
            trained, others = by_trainability(layer)
            specs = trained + others
        group = _join("model_weights", layer.key)
        paths = [_join(group, name) for name in file.weights.names(group, "weight_names")]
        for weight, path in _pair(layer, list(dict.fromkeys(specs)), paths, file.weights):
            if _is_misplaced(weight, path):
                raise AdamasError(
                    f"its weights are out of order: {printable(path)!r} stands for {weight.name}."
                )
            yield weight, path


def _is_misplaced(weight: WeightSpec, path: str) -> bool:
    """Return whether the name in the file shows that the array is another kind of weight.

    Layers' names in these paths may be stale, but the last word and the direction are reliable.
    """
    words = weight.name.rpartition("/")[2].split("_")
    stored_ending = re.split("[/_]", path.partition(":")[0])[-1]
    directions = re.findall("/(forward|backward)_", path)
    if words[0] in ("forward", "backward") and directions and words[0] not in directions:
        return True
    return stored_ending != words[-1] and {stored_ending, words[-1]} <= _NAME_ENDINGS
