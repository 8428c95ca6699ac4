"""Lay the test files of a checkout of Keras over a copy of the installed Keras, whose wheel has none."""

import re
import shutil
from importlib.util import find_spec
from pathlib import Path

_OPS = "convert_to_numpy|convert_to_tensor|image|is_tensor|numpy|shape"
_COMMON = (
    "AutocastScope|KerasTensor|get_keras_mask|is_int_dtype|set_keras_mask"
    "|standardize_data_format|standardize_dtype|standardize_shape"
)
_CONFIG = "config|epsilon|floatx|image_data_format|set_floatx|set_image_data_format"
_BACKEND = r"(?<![\w.])_?backend\."

MOVED_NAMES = {
    rf"({_BACKEND})({_OPS})\b": r"\1ops.\2",
    rf"({_BACKEND})({_COMMON})\b": r"\1common.\2",
    rf"({_BACKEND})(?!config)({_CONFIG})\b": r"\1config.\2",
    rf"({_BACKEND})(bidirectional_\w+)": r"\1rnn.\2",
    rf"from keras.src.backend import ({_COMMON})\b": r"from keras.src.backend.common import \1",
    rf"from keras.src.backend import ({_OPS})\b": r"from keras.src.backend import ops as _o; \1 = _o.\1",
    r"(?<![\w.])ops\.random\.": "__import__('keras').random.",
    r"import JAXTrainer as Trainer": "import Trainer",
    r'raise ImportError\(f"Invalid backend: .*': "from keras.src.models.model import Trainer",
}
"""Edits for tests that are older than Keras 3.16.0, which moved these private names. All back ends get them.

The last lets the trainer's tests import the `Trainer` of a plug-in back end, as `keras.Model` does.
"""


def lay_out(checkout: Path, tree: Path) -> None:
    """Make `tree` a folder from which pytest runs the checkout's tests against the installed Keras."""
    shutil.rmtree(tree, ignore_errors=True)
    shutil.copytree(Path(find_spec("keras").origin).parent, tree / "keras")
    shutil.copy(checkout / "conftest.py", tree)
    (tree / "pytest.ini").write_text("[pytest]\n")
    for source in (checkout / "keras").rglob("*_test.py"):
        target = tree / source.relative_to(checkout)
        if target.parent.exists():
            text = source.read_text(encoding="utf-8")
            for pattern, replacement in MOVED_NAMES.items():
                text = re.sub(pattern, replacement, text)
            target.write_text(text, encoding="utf-8")
    # Older tests compare whole arrays with one number, which the installed assertions refuse.
    helpers = tree / "keras/src/testing/test_case.py"
    same_shape = "self.assertEqual(actual.shape, desired.shape, shape_msg)"
    text = helpers.read_text(encoding="utf-8").replace(same_shape, f"if desired.shape: {same_shape}")
    helpers.write_text(text, encoding="utf-8")
