"""Which of Keras's tests count, and which are in a sample."""

import re
import zlib

FOLDERS = ("layers", "losses", "metrics", "optimizers", "models", "trainers")

LEFT_OUT = {
    # The "true" that ends a case of Discretization is its argument `sparse`.
    "sparse": r"sparse(?!_?categorical|_?top_?k)|DiscretizationTest::test_correctness_\w+_true$",
    "ragged": r"(?<!densify_)ragged",
    "quantized": r"quantiz|gptq|awq|ternary|(?<!u)int[48]|float8",
    "distributed": r"(?<!time)(?<!time_)distribute|sharding",
    "other precision": r"(test|dtype)_float64|mixed_precision|complex_dtype",
}
"""A test is left out if its file, class or name matches one of these, in any letter case."""


def why_left_out(test: str) -> str | None:
    return next((kind for kind, rule in LEFT_OUT.items() if re.search(rule, test, re.IGNORECASE)), None)


def is_sampled(test: str, fraction: float) -> bool:
    """Choose by a hash of the name, so that a larger sample includes every smaller one."""
    return zlib.crc32(test.encode()) < fraction * 2**32
