import zipfile
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def keras_2(tmp_path_factory):
    """A folder for each version, of what write_keras_2.py made."""
    folder = tmp_path_factory.mktemp("keras_2")
    for path in (Path(__file__).parent / "keras_2").glob("*.zip"):
        with zipfile.ZipFile(path) as archive:
            archive.extractall(folder / path.stem)
    return folder
