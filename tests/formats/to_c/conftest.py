from tests.formats.c.conftest import _in_a_folder_with_compilers  # noqa: F401
