"""Importing Keras with this back end, and refusing a Keras that cannot use it."""

import os
import re
import sys
from importlib import metadata
from importlib.util import find_spec

from adamas.errors import AdamasError

SUPPORTED_RELEASE = (3, 16)
"""A back end uses Keras's private modules, which change between its minor releases."""

_INSTALL = 'In a clone of Adamas: pip install ".[keras]"'
_CHOICE = {"KERAS_BACKEND": "adamas", "KERAS_ALLOW_UNOFFICIAL_BACKEND": "1"}


def load_keras() -> None:
    """Import Keras on this back end, unless it is Keras that is importing us."""
    _check_version()
    if "keras" not in sys.modules:
        before = {name: os.environ.get(name) for name in _CHOICE}
        os.environ.update(_CHOICE)
        try:
            import keras  # noqa: F401
        finally:  # A child process must not inherit the choice.
            for name, setting in before.items():
                if setting is None:
                    del os.environ[name]
                else:
                    os.environ[name] = setting
    from keras.src.backend import config

    if config.backend() != "adamas":
        raise AdamasError(
            f"Keras was already imported with its {config.backend()} back end, and a process has only one. "
            "Put `from adamas import keras` before every other import of Keras, or of a package that uses "
            "it, such as TensorFlow. In a notebook, restart the kernel."
        )
    config.PLUGGABLE_BACKENDS |= {"adamas"}  # Otherwise Keras would consult the environment again later.


def _check_version() -> None:
    wanted = "Adamas's back end needs Keras {}.{}".format(*SUPPORTED_RELEASE)
    if sys.modules.get("keras") is None and ("keras" in sys.modules or find_spec("keras") is None):
        raise AdamasError(f"{wanted}, which is not installed. {_INSTALL}")
    try:
        version = metadata.version("keras")
    except metadata.PackageNotFoundError:  # It is a nightly build, or a checkout.
        return
    if tuple(map(int, re.findall(r"\d+", version)[:2])) != SUPPORTED_RELEASE:
        raise AdamasError(f"{wanted}, but {version} is installed. {_INSTALL}")
