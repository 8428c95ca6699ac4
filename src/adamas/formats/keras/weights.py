"""Finding each layer's arrays. A zip files them by class and place, and HDF5 lists them for each layer."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adamas.devices.base import require_on_host
from adamas.errors import AdamasError
from adamas.formats.keras.calls import Owned
from adamas.formats.keras.containers import Stored
from adamas.formats.keras.description import Part
from adamas.formats.keras.findings import printable
from adamas.formats.keras.hdf5 import Hdf5
from adamas.graph.batch_norm import SETTLED
from adamas.nn.network import Role, WeightSpec

_CELLS = ("GRU", "LSTM", "SimpleRNN")
_LAYER_FOLDERS = ("layers", "_layer_checkpoint_dependencies")
"""Where a zip files a model's layers. The second is Keras 2.13's."""
_ROLES = frozenset({"kernel", "bias", "gamma", "beta", "mean", "variance", "embeddings", "alpha", "count"})
"""The last words of weights' names."""


def locate(model: Part, stored: Stored) -> None:
    """Give each part its `path`, and its `twin` if it is a layer of several models."""
    if stored.is_zip:
        children: dict[str, set[str]] = defaultdict(set)
        for path in stored.weights.groups:
            while path and (split := path.rpartition("/"))[2] not in children[split[0]]:
                path = split[0]
                children[path].add(split[2])
        _place(model, children, defaultdict(list))
        return
    firsts: dict[str, Part] = {}
    for part in model.walk():
        shared = part.record.get("shared_object_id")
        if shared is not None and firsts.setdefault(repr(shared), part) is not part:
            part.twin = firsts[repr(shared)]


def _under(*names: str) -> str:
    return "/".join(filter(None, names))


def _place(model: Part, children: Mapping[str, set[str]], met: dict[tuple[str, str], list[Part]]) -> None:
    """Groups are named dense, dense_1 and so on. Versions skip different numbers, so only their order tells.

    A layer is filed only where it is first met, and so a model has fewer groups if it shares layers.
    """
    folder = next((path for name in _LAYER_FOLDERS if (path := _under(model.path, name)) in children), "?")
    groups = defaultdict(list)
    for name in sorted(children.get(folder, ()), key=lambda name: (len(name), name)):
        groups[re.sub(r"_\d+$", "", name).replace("_", "")].append(_under(folder, name))
    if model.kind == "TimeDistributed":
        path = _under(model.path, "layer")
        groups[model.parts[0].kind.lower()] = [path] * (path in children)
    waiting = Counter(part.kind for part in model.parts if not part.is_op)
    for part in (part for part in model.parts if not part.is_op):
        paths, twins = groups[part.kind.lower()], met[part.kind, part.key]
        if len(paths) < waiting[part.kind] and twins:
            part.path, part.twin = "?", _twin(part, twins)
        else:
            part.path = paths.pop(0) if paths else "?"
            twins.append(part)
        waiting[part.kind] -= 1
        _place(part, children, met)


def _twin(part: Part, namesakes: list[Part]) -> Part:
    if len(namesakes) > 1 and part.step:
        raise AdamasError(
            f"it is unclear which of its layers named {part.key!r:.80} are shared. Name them apart."
        )
    return namesakes[0]


def read(model: Part, owners: Mapping[Part, Owned], stored: Stored) -> list[NDArray[Any]]:
    """In the order of `owners`. Nothing is allocated until all is known to be there."""
    file = stored.weights
    paths = dict(_in_zip(owners, file) if stored.is_zip else _in_hdf5(model, owners, stored))
    size = sum(file.stored_bytes(path, w.value.shape, f"the weight {w.name}") for w, path in paths.items())
    if size > file.size:
        raise AdamasError(f"it is damaged: its weights take {size:,} bytes, but it has only {file.size:,}.")
    count = sum(weight.value.size for weight in paths)
    require_on_host(4 * count, f"Reading its {count:,} parameters", "Free some memory.")
    arrays = []
    for owned in owners.values():
        own = dict(owned.constants)
        for name, weight in owned.weights.items():
            if weight in paths:
                own[name] = file.floats(paths[weight])
            elif name == "mass":
                is_untrained = not own["moving_mean"].any() and (own["moving_variance"] == 1).all()
                own[name] = np.full(weight.value.shape, 0 if is_untrained else SETTLED, np.float32)
            if not np.isfinite(own[name]).all():
                raise AdamasError(f"its weight {weight.name} holds a value that is not finite in float32.")
            arrays.append(own[name])
    return arrays


def _stored(owned: Owned | None) -> dict[str, WeightSpec]:
    return {name: w for name, w in owned.weights.items() if w.role is not Role.HIDDEN} if owned else {}


def _paired(
    layer: str, weights: list[WeightSpec], paths: list[str], file: Hdf5
) -> Iterator[tuple[WeightSpec, str]]:
    if len(weights) != (count := sum(path in file.arrays for path in paths)) or count != len(paths):
        raise AdamasError(
            f"it is damaged: the layer {layer!r} needs {len(weights)} weights, but the file has {count}."
        )
    return zip(weights, paths, strict=True)


def _in_zip(owners: Mapping[Part, Owned], file: Hdf5) -> Iterator[tuple[WeightSpec, str]]:
    counts = Counter(path.rpartition("/")[0] for path in file.arrays)
    for part, owned in owners.items():
        folders = {"cell" if part.kind in _CELLS else "": ""}
        if part.kind == "Bidirectional":
            folders = {f"{way}_layer/cell": way for way in ("forward", "backward")}
        for folder, prefix in folders.items() if not part.is_op else ():
            own = _under(part.path, folder, "vars")
            weights = [weight for name, weight in _stored(owned).items() if name.startswith(prefix)]
            yield from _paired(part.name, weights, [f"{own}/{n}" for n in range(counts[own])], file)


def _in_hdf5(model: Part, owners: Mapping[Part, Owned], stored: Stored) -> Iterator[tuple[WeightSpec, str]]:
    def halves(part: Part) -> tuple[list[WeightSpec], list[WeightSpec]]:
        """Those that Keras would train, which it lists first, and the others."""
        inner = [halves(each) for each in part.parts]
        own = list(_stored(owners.get(part.twin or part)).values())
        trained = [w for w in own if w.role is Role.TRAINED] + [w for half, _ in inner for w in half]
        others = [w for w in own if w.role is not Role.TRAINED] + [w for _, half in inner for w in half]
        if stored.version[0] == 2 or not part.parts:
            return (trained, others) if part.is_trainable else ([], trained + others)
        return trained, others

    file = stored.weights
    for part in model.parts:
        weights = [weight for half in halves(part) for weight in half]
        if stored.version[0] == 3 and not part.is_trainable:
            weights = [w for each in part.walk() for w in _stored(owners.get(each.twin or each)).values()]
        folder = _under("model_weights", part.key)
        paths = [_under(folder, name) for name in file.names(folder, "weight_names")]
        for weight, path in _paired(part.name, list(dict.fromkeys(weights)), paths, file):
            if _is_misplaced(weight, path):
                raise AdamasError(
                    f"its weights are out of order: {printable(path)!r} stands for {weight.name}."
                )
            yield weight, path


def _is_misplaced(weight: WeightSpec, path: str) -> bool:
    """Keras goes by order alone, and names may be stale. But they still say what a weight is for."""
    own = weight.name.rpartition("/")[2].split("_")
    found = re.split("[/_]", path.partition(":")[0])[-1]
    ways = re.findall("/(forward|backward)_", path)
    is_reversed = own[0] in ("forward", "backward") and bool(ways) and own[0] not in ways
    return is_reversed or (found != own[-1] and {found, own[-1]} <= _ROLES)
