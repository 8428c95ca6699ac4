import shutil

import pytest

from tests.conftest import missing


@pytest.fixture(autouse=True)
def _in_a_folder_with_compilers(tmp_path, monkeypatch):
    if not all(map(shutil.which, ("cc", "c++", "nm"))):
        missing("a C and a C++ compiler are not installed")
    monkeypatch.chdir(tmp_path)
