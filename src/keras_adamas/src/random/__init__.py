"""The random ops, and the names of Keras's own that it looks for here.

Each is a function of the seed's state alone, on Adamas's counter-based generator. That state is a variable,
so a compiled step draws anew each time it runs. The numbers are not those of any other back end.
"""

from keras.src.random.seed_generator import SeedGenerator, draw_seed, make_default_seed

from keras_adamas.src.random.basic import (
    categorical,
    dropout,
    normal,
    randint,
    shuffle,
    truncated_normal,
    uniform,
)
from keras_adamas.src.random.distributions import beta, binomial, gamma

__all__ = [
    "SeedGenerator",
    "beta",
    "binomial",
    "categorical",
    "draw_seed",
    "dropout",
    "gamma",
    "make_default_seed",
    "normal",
    "randint",
    "seed_dtype",
    "shuffle",
    "truncated_normal",
    "uniform",
]


def seed_dtype() -> str:
    return "uint32"
