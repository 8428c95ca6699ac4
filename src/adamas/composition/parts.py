"""Making a model's state from a part of another's: one that shares its weights, or a copy with a new head."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from adamas.composition.by_name import layer_name, one_or_several
from adamas.composition.cutting import cut, masks_of, results_of
from adamas.composition.grafting import graft
from adamas.data.pipeline.versions import same_encoding
from adamas.data.preprocessing import Preprocessing
from adamas.errors import AdamasError
from adamas.nn.assembly import unique_names
from adamas.nn.layer import refuse_building_under_jit
from adamas.nn.masks import Masked
from adamas.nn.nested import INPUT
from adamas.nn.network import Port
from adamas.training.model_state import ModelState
from adamas.training.shared_inputs import mark_models_behind_pipelines
from adamas.training.storage import initialize


def submodel(whole: ModelState, outputs: object, inputs: object) -> ModelState:
    """Return the state of the part between the results of these layers, on the same weights."""
    refuse_building_under_jit()
    network = whole.network
    starts = [] if inputs is None else _ports(whole, "inputs", inputs, [])
    ends = _ports(whole, "outputs", outputs, starts)
    part, kept = cut(network, ends, starts)
    shared = {place: whole.weight_of[spec.value] for place, spec in enumerate(kept)}
    state = ModelState(part, whole.seed, whole.device, (), shared)
    names = set(part.layer_names)
    state.layers = [(layer, name) for layer, name in whole.layers if name in names]
    state.provenance.is_pretrained = whole.is_trained
    if not {port.value for port in starts} - {port.value for port in network.inputs}:
        _inherit_columns(state, whole)
        if len(part.inputs) == len(network.inputs):
            is_whole = [port.value for port in ends] == [port.value for port in network.outputs]
            _inherit_pipeline(state, whole, keeps_target=is_whole)
    mark_models_behind_pipelines(state)
    return state


def _ports(whole: ModelState, what: str, given: object, starts: Sequence[Port]) -> list[Port]:
    """Return the values that a submodel's `inputs` or `outputs` name."""
    network, ports = whole.network, list[Port]()
    own = {port.name: port for port in (network.inputs if what == "inputs" else network.outputs)}
    output_masks = {port.value: port.mask for port in network.outputs}
    for each in one_or_several(given):
        name = layer_name(whole, each, own)
        if name not in network.layer_names or (what == "inputs" and each in list(own)):
            ports.append(own[name])
            continue
        for record in results_of(network, name, starts):
            value, mask = record.output, None
            if what == "outputs":
                mask = output_masks[value] if value in output_masks else masks_of(network, record).get(1)
                if value not in output_masks:
                    value = Masked(value, dict(record.masks)).as_output().value
            ports.append(Port(name, value, mask))
    if not ports:
        raise AdamasError(f"{what} must name at least one layer.")
    if what == "inputs" and len({port.value for port in ports}) < len(ports):
        raise AdamasError("Two of the inputs are the same value. Leave one out.")
    names = unique_names(what, [(None, port.name) for port in ports])
    return [replace(port, name=name) for port, name in zip(ports, names, strict=True)]


def with_head(
    base: ModelState, after: object, layers: Sequence[Any], freeze: bool, seed: int | None
) -> ModelState:
    """Return the state of a copy of `base` as far as the layer `after`, followed by new layers."""
    refuse_building_under_jit()
    built, kept = graft(base.network, layer_name(base, after), layers, freeze)
    copied = base.store.read(base.weight_of[spec.value] for spec in kept)
    state = initialize(built, seed, base.device, copied)
    state.provenance.is_pretrained |= bool(copied) and base.is_trained
    head = {name for _, name in built.layers}
    state.provenance.imported_layers = base.provenance.imported_layers - head
    _inherit_columns(state, base)
    return state


def _inherit_columns(state: ModelState, base: ModelState, names: Mapping[str, str] | None = None) -> None:
    """Keep the names of the input columns, and remember any pipeline, so that a fit does not refit it.

    `names` maps the base's inputs to the new model's, if they are named differently.
    """
    state.provenance.base_preprocessing = base.fitted_preprocessing
    names = names or {port.name: port.name for port in state.network.inputs}
    known = base.preprocessing.columns.get("inputs", {})
    if columns := {names[name]: each for name, each in known.items() if name in names}:
        state.preprocessing = Preprocessing(columns={"inputs": columns})


def inherit_from_first_model(state: ModelState) -> None:
    """Let a new model take raw rows as a nested one does, if it passes that one its inputs unchanged.

    If its nested models have different pipelines, then none of those would suit them all.
    """
    values, names = zip(*((port.value, port.name) for port in state.network.inputs), strict=True)
    states = ((name, getattr(layer, "_state", None)) for layer, name in state.layers)
    nested = {name: inner for name, inner in states if isinstance(inner, ModelState)}
    records = [inner.preprocessing.record for inner in nested.values() if inner.preprocessing.record]
    for name, inner in nested.items():
        given = tuple(
            each.output for each in state.network.layers if (each.kind, each.within) == (INPUT, name)
        )
        inner_names = tuple(port.name for port in inner.network.inputs)
        if given == values and (len(values) == 1 or inner_names == names):
            _inherit_columns(state, inner, dict(zip(inner_names, names, strict=True)))
            if all(same_encoding(records[0], record) for record in records[1:]):
                _inherit_pipeline(state, inner, keeps_target=False)
            break
    mark_models_behind_pipelines(state)


def _inherit_pipeline(state: ModelState, base: ModelState, *, keeps_target: bool) -> None:
    if keeps_target:
        state.preprocessing = base.preprocessing
    elif (
        base.preprocessing.record and base.preprocessing.transforms_tables and len(state.network.outputs) == 1
    ):
        state.preprocessing = base.preprocessing.without_target()
