"""The few things that tests of the compiler and the devices need from behind a model's public names."""

from adamas.data.batch_share import BatchShare
from adamas.inference.predictor import trace_prediction
from adamas.tracing.trace import Trace
from adamas.training.objective import choose_objective
from adamas.training.train_step import TrainStep


def moved(model, device):
    """Move a model to a device object, such as a CPU with guard bytes, which has no name to open it by."""
    model._state.move_to(device)
    return model


def prediction_computation(model, spec, batch):
    return trace_prediction(Trace(), model._state, model._state.network, spec, batch)


def training_computation(model, spec, batch, optimizer, loss=None, metrics=None):
    """Trace `fit`'s step without compiling it."""
    state = model._state
    objective = choose_objective(state.network, (), loss, metrics).given_targets((True,) * len(spec.targets))
    return TrainStep(
        state, objective, state.optimizer_state_for(optimizer), spec, BatchShare(batch)
    ).computation()


def training_programs(model):
    """Return the programs that have trained the model with its present optimizer."""
    return [step.program for step in model._state.optimizer_state.compiled_steps.values()]


def inference_programs(model):
    return [step.program for step in model._state.compiled_steps.values()]


def moments(model):
    """Return the optimizer's moments, as one flat list of arrays."""
    return [array for _, arrays in sorted(model._state.training_state().moments.items()) for array in arrays]
