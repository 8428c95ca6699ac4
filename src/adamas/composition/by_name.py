"""Finding a model's layers and weights by name, to freeze them or to set them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from adamas.data.numbers import numeric
from adamas.devices.base import Array
from adamas.errors import AdamasError
from adamas.graph.batch_norm import SETTLED
from adamas.graph.walk import topological
from adamas.nn.weights import Weight
from adamas.training.inputs.array_checks import is_finite
from adamas.training.model_state import ModelState

_MAX_NAMES_LISTED = 12


def one_or_several(given: object) -> list[object]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def layer_name(state: ModelState, given: object, others: Collection[str] = ()) -> str:
    """Return the name of a layer that is given by its name or by its object. `others` are valid names too."""
    if not isinstance(given, str):
        for layer, name in state.layers:
            if layer is given:
                return name
        raise AdamasError(
            f"{repr(given)[:80]} is not one of the layers that this model was made of. "
            "Give a layer's name, as summary() prints it."
        )
    names = {f"{layer.within}.{layer.name}": layer.name for layer in state.network.layers if layer.within}
    plain = [*others, *state.network.layer_names]
    names |= zip(plain, plain, strict=True)
    if given not in names:
        raise _unknown("layer", given, plain)
    return names[given]


def _unknown(kind: str, given: object, names: Sequence[str]) -> AdamasError:
    from difflib import get_close_matches  # Only a mistake need wait for it to load.

    text = str(given)
    inside = [name for name in names if text and text in name]
    near = list(dict.fromkeys([*inside[:3], *get_close_matches(text, names)]))[:3]
    hint = f" Did you mean {' or '.join(map(repr, near))}?" if near else ""
    which = f"{kind}s" if len(names) <= _MAX_NAMES_LISTED else "last ones"
    listed = ", ".join(names[-_MAX_NAMES_LISTED:])
    return AdamasError(f"There is no {kind} {given!r}. The {which} are {listed}.{hint}")


def set_frozen(state: ModelState, layers: object, up_to: object, is_frozen: bool) -> None:
    """Freeze or unfreeze layers with those that they call, and all that `up_to` depends on. None is all."""
    network = state.network
    names = [] if layers is None else [layer_name(state, each) for each in one_or_several(layers)]
    if up_to is not None:
        last = layer_name(state, up_to)
        before = set(topological(layer.output for layer in network.layers if layer.name == last))
        names += [last, *(layer.name for layer in network.layers if layer.output in before and layer.weights)]
    elif layers is None:
        names = network.layer_names
    chosen = network.with_parts(names)
    with state.store.exclusive(), state.store.locked():
        frozen = state.network.frozen
        state.set_frozen(frozen | chosen if is_frozen else frozen - chosen)


def named_weights(state: ModelState) -> dict[str, Weight]:
    return {spec.name: state.weight_of[spec.value] for spec in state.network.visible}


def set_weights(state: ModelState, given: object) -> None:
    """Replace every visible weight from a list, or some from a dictionary. If any is wrong, replace none."""
    chosen = _by_name(state, given) if isinstance(given, Mapping) else _in_order(state, given)
    arrays = {weight: numeric(name, array) for weight, (name, array) in chosen.items()}
    problems = []
    for (name, _), (weight, array) in zip(chosen.values(), arrays.items(), strict=True):
        if array.shape != weight.shape:
            problems.append(f"{name} must have shape {weight.shape}, but has {array.shape}.")
        elif not is_finite(array):
            problems.append(f"{name} holds a value that is not finite in float32.")
    if problems:
        raise AdamasError(" ".join(problems))
    if isinstance(given, Mapping) and not given:
        return
    is_initial = state.provenance.is_initial_weights_of_a_sibling(list(arrays.values()))
    state.store.write(arrays | _masses_for(state, arrays))
    state.provenance.is_pretrained |= not is_initial
    state.provenance.take_ownership(is_trained=not is_initial)


def _in_order(state: ModelState, given: object) -> dict[Weight, tuple[str, object]]:
    weights = named_weights(state)
    if not isinstance(given, Sequence) or len(given) != len(weights):
        got = f"{len(given)}" if isinstance(given, Sequence) else f"a {type(given).__name__}"
        names = ", ".join(f"{name} {weight.shape}" for name, weight in weights.items())
        raise AdamasError(
            f"Expected a list of {len(weights)} arrays, but got {got}. In order, they are: {names}. To set "
            "only some, pass a dictionary by name."
        )
    return {weight: (name, array) for (name, weight), array in zip(weights.items(), given, strict=True)}


def _by_name(state: ModelState, given: Mapping[Any, object]) -> dict[Weight, tuple[str, object]]:
    own = named_weights(state)
    # A weight may have taken another name in a model that was built on this one.
    weights = {weight.name: weight for weight in own.values()} | own
    chosen: dict[Weight, tuple[str, object]] = {}
    for name, array in given.items():
        if name not in weights:
            raise _unknown("weight", name, list(own))
        if weights[name] in chosen:
            raise AdamasError(f"{chosen[weights[name]][0]!r} and {name!r} are the same weight. Give it once.")
        chosen[weights[name]] = name, array
    return chosen


def _masses_for(state: ModelState, arrays: Mapping[Weight, Array]) -> dict[Weight, Array]:
    """Return how much training each batch normalization's statistics stand for, if `arrays` change them."""
    statistics = defaultdict(list)
    for weight in state.weights:
        if weight.mass is not None:
            statistics[weight.mass].append(weight)
    masses = {}
    for mass, pair in statistics.items():
        old = state.store.read(pair)
        new = [arrays.get(weight, array) for weight, array in zip(pair, old, strict=True)]
        if not all(map(np.array_equal, old, new)):
            is_untrained = sorted((array.min(), array.max()) for array in new) == [(0, 0), (1, 1)]
            masses[mass] = np.full(mass.shape, 0 if is_untrained else SETTLED, np.float32)
    return masses
