"""A model's added losses and penalties in a user's own step, which must not drop them by accident."""

from collections.abc import Collection

from adamas.errors import AdamasError
from adamas.graph.value import Value
from adamas.graph.walk import substitute, topological
from adamas.nn.keras_hints import NoSuchMemberError
from adamas.nn.user_code import outside_user_code
from adamas.nn.weights import Weight
from adamas.tracing.recorder import Recorder, active_recorder
from adamas.training.model_state import ModelState


def model_losses(state: ModelState) -> list[Value]:
    """Return `Model.losses` in the function that is being traced."""
    if (recorder := active_recorder()) is None:
        raise NoSuchMemberError(
            "model.losses exists only in a function under jit or grad, or in fit's step. Elsewhere, "
            "evaluate includes them in its loss."
        )
    if state.network.added_losses and state not in recorder.added_losses:
        raise AdamasError("model.losses holds those of the model's latest call. Call model(x) before it.")
    recorder.read_losses.add(state)
    return _terms(recorder, state)


@outside_user_code
def _terms(recorder: Recorder, state: ModelState) -> list[Value]:
    weights = {value: recorder.trace.read(weight) for value, weight in state.weight_of.items()}
    return [*recorder.added_losses.get(state, ()), *substitute(state.network.penalties, weights)]


@outside_user_code
def refuse_dropped_losses(recorder: Recorder, trained: Collection[Weight], loss: Value) -> None:
    """Raise if `loss` trains a model whose own losses it lacks, and the function has not even read those."""
    for state in recorder.added_losses.keys() - recorder.read_losses:
        assert isinstance(state, ModelState)
        has_losses = state.network.added_losses or state.network.penalties
        is_trained = has_losses and not set(state.trainable_weights).isdisjoint(trained)
        if is_trained and not set(_terms(recorder, state)) <= set(topological([loss])):
            raise AdamasError(
                "A model that this trains has regularizers or added losses, which the loss leaves out. "
                "Add sum(model.losses) to it. To drop them on purpose, read model.losses before minimize."
            )
