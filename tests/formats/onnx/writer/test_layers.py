"""Every layer that is compared with Keras also exports."""

import pytest

from tests.support.against_keras import all_cases

pytestmark = pytest.mark.usefixtures("nothing_compiled_ahead")

CASES = {name: case for name, case in all_cases().items() if not case.compiled}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_onnx_runtime_agrees(exported, name):
    exported(CASES[name].ours()).agrees(*CASES[name].inputs())
