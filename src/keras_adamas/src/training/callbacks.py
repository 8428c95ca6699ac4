"""Finding out what the callbacks need: to see every batch, or to have the data read again."""

from typing import Any

from keras.src.callbacks import (
    BackupAndRestore,
    Callback,
    CallbackList,
    LambdaCallback,
    ModelCheckpoint,
    ProgbarLogger,
)

from keras_adamas.src.training.settings import is_keras


def may_change_data(callbacks: Any) -> bool:
    """Return whether any is the user's own, which may shuffle, relabel or reweight the arrays in place."""
    if type(callbacks) is CallbackList:
        return any(map(may_change_data, callbacks.callbacks))
    return isinstance(callbacks, LambdaCallback) or not is_keras(callbacks)


def need_each_batch(callbacks: Any, mode: str) -> bool:
    """Return whether steps must run one by one in this mode, which is "train", "test" or "predict"."""
    hooks = [f"on_{mode}_batch_begin", f"on_{mode}_batch_end"]
    hooks += ["on_batch_begin", "on_batch_end"] if mode == "train" else []
    if type(callbacks) is CallbackList:
        return any(need_each_batch(each, mode) for each in callbacks.callbacks)
    # A progress bar needs only the latest logs. The other two do nothing unless they save between batches.
    passive = [Callback, ProgbarLogger]
    passive += [ModelCheckpoint, BackupAndRestore] if getattr(callbacks, "save_freq", None) == "epoch" else []
    return any(
        getattr(getattr(callbacks, hook), "__func__", None) not in [getattr(kind, hook) for kind in passive]
        for hook in hooks
    )
