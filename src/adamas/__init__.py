"""Deep learning that compiles a network, for its exact shapes, into fused native code.

`__init__.pyi` lists the public names. Each is imported on first use. Every submodule but `data` is private.
"""

import lazy_loader

from adamas.data import forks as _forks  # noqa: F401 - It must see forks that precede any table.

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
