"""Members that Keras's models have and Adamas's lack. Reading or setting one says what to do instead."""

from dataclasses import dataclass
from typing import NoReturn, TypeVar

from adamas.errors import AdamasError

ModelClass = TypeVar("ModelClass", bound=type)

_HINTS = {
    "add": "Give Sequential the whole list of layers.",
    "compile": "Give loss=, optimizer= and metrics= to fit.",
    "get_layer": "Use submodel(name) for a layer's output, and named_weights for its weights.",
    "layers": "summary() lists them, freeze takes their names, and get_weights() gives their weights.",
    "load_weights": "Use adamas.load, or set_weights.",
    "optimizer": "Give fit an optimizer, and read or set model.learning_rate.",
    "save_weights": "Use save, or get_weights.",
    "train_on_batch": "Use model.trainer().step(x, y).",
    "trainable": "Use freeze() and unfreeze().",
}


class NoSuchMemberError(AdamasError, AttributeError):
    """This is also an AttributeError, so that `hasattr` is false as for any other missing member."""


@dataclass(frozen=True)
class _MissingMember:
    """A descriptor that raises a hint when it is read or set."""

    name: str

    def __get__(self, *_: object) -> NoReturn:
        raise NoSuchMemberError(f"A model has no `{self.name}`. {_HINTS[self.name]}")

    __set__ = __get__


def with_keras_hints(model: ModelClass) -> ModelClass:
    """Add the hints to a model class, and keep them out of `dir()` and so out of completions."""
    for name in _HINTS:
        setattr(model, name, _MissingMember(name))
    setattr(model, "__dir__", lambda self: [n for n in object.__dir__(self) if n not in _HINTS])  # noqa: B010
    return model
