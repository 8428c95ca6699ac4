"""Finding the models whose first weights were trained behind another model's pipeline.

Such a model, if it has no pipeline of its own, would take a raw table's columns as they stand and give
wrong answers. So its `Preprocessing` is marked, and it refuses tables.
"""

from dataclasses import replace

from adamas.graph.walk import dependents, topological
from adamas.nn.weight_store import owners_of
from adamas.nn.weights import Weight
from adamas.training.model_state import ModelState


def mark_models_behind_pipelines(state: ModelState) -> None:
    """Call this when a model has been made from others, or has been given a pipeline."""
    models = owners_of(state.weights)
    if len(models) < 2 or not any(model.preprocessing.transforms_tables for model in models):
        return
    first = _first_weights(state)
    alike = [model for model in owners_of(first) if not first.isdisjoint(_first_weights(model))]
    if any(model.preprocessing.transforms_tables for model in alike):
        for model in alike:
            if model.preprocessing.record is None:
                model.preprocessing = replace(model.preprocessing, needs_pipeline=True)


def _first_weights(state: ModelState) -> set[Weight]:
    """Return the weights that meet the inputs before any other weight has."""
    order = topological(port.value for port in state.network.outputs)
    from_inputs = dependents(order, (port.value for port in state.network.inputs))
    raw = from_inputs - dependents(order, state.weight_of)
    meeting = (value for value in order if not raw.isdisjoint(value.inputs))
    operands = [operand for value in meeting for operand in value.inputs if operand not in from_inputs]
    return {state.weight_of[value] for value in topological(operands) if value in state.weight_of}
