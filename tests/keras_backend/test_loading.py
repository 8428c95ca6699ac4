import json

import pytest

import adamas as ad
from adamas import keras
from tests.support.processes import output_of

pytestmark = pytest.mark.slow

WITHOUT_PEERS = """
        import sys
        from importlib.machinery import PathFinder

        find, hidden = PathFinder.find_spec, ("jax", "tensorflow", "torch", "scipy", "sklearn", "pandas")
        PathFinder.find_spec = lambda name, *rest: None if name in hidden else find(name, *rest)
"""


def test_one_import_chooses_the_back_end_for_this_process_alone(tmp_path):
    script = f"""
        {WITHOUT_PEERS}
        from adamas import *
        assert "keras" not in dir(ad) and "keras" not in sys.modules
        import os
        from adamas.keras import layers
        from adamas.keras.layers import Dense
        import adamas.keras, keras
        assert adamas.keras is keras and layers is keras.layers and Dense is layers.Dense

        class Doubles(keras.utils.PyDataset):
            num_batches = 2
            def __getitem__(self, index):
                return np.asarray(keras.ops.ones((1, 2)) * 2 * index)

        model = keras.Sequential([keras.Input((2,)), layers.Rescaling(0.5)])
        print(model.predict(Doubles(workers=2, use_multiprocessing=True), verbose=0).tolist())
        is_allowed = "KERAS_ALLOW_UNOFFICIAL_BACKEND" in os.environ
        print(keras.backend.backend(), os.environ["KERAS_BACKEND"], is_allowed)
    """
    output = output_of(script, KERAS_HOME=str(tmp_path), KERAS_BACKEND="jax")
    assert output.splitlines() == ["[[0.0, 0.0], [1.0, 1.0]]", "adamas jax False"]
    assert json.loads((tmp_path / "keras.json").read_text())["backend"] != "adamas"


def test_kerass_own_variables_choose_the_back_end():
    script = f"""
        {WITHOUT_PEERS}
        import keras
        print(keras.backend.backend(), keras.ops.sum([1, 2]))
    """
    assert output_of(script, KERAS_BACKEND="adamas", KERAS_ALLOW_UNOFFICIAL_BACKEND="1") == "adamas 3"


def test_a_keras_that_cannot_use_the_back_end_is_refused():
    script = """
        import sys
        from unittest.mock import Mock, patch

        on_jax = Mock(**{"config.backend.return_value": "jax"})
        for condition in (
            patch.dict(sys.modules, keras=None),
            patch("importlib.metadata.version", return_value="3.15.1"),
            patch("importlib.metadata.version", return_value="3.17.0"),
            patch.dict(sys.modules, dict.fromkeys(["keras", "keras.src", "keras.src.backend"], on_jax)),
        ):
            sys.modules.pop("keras_adamas.loading", None)
            with condition:
                try:
                    from adamas import keras
                except ad.AdamasError as error:
                    print(error)
    """
    absent, older, newer, taken = output_of(script).splitlines()
    assert absent.endswith('Keras 3.16, which is not installed. In a clone of Adamas: pip install ".[keras]"')
    assert "needs Keras 3.16, but 3.15.1 is installed" in older
    assert "but 3.17.0 is installed" in newer
    assert "already imported with its jax back end" in taken


def test_distribution_is_refused_by_name():
    with pytest.raises(ad.AdamasError, match=r"does not support keras\.distribution"):
        keras.distribution.DataParallel()
