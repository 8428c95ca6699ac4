import pytest

from adamas.data.tables.csv import chunks
from adamas.data.tables.reader import open_table


@pytest.fixture
def small_chunk_bytes():
    return 40


@pytest.fixture(params=["whole", "in pieces"])
def chunking(request, monkeypatch, small_chunk_bytes):
    if request.param == "in pieces":
        monkeypatch.setattr(chunks, "CHUNK_BYTES", small_chunk_bytes)


@pytest.fixture
def scan(tmp_path):
    """Save each content as a file, a.csv and so on, and open them as one table."""

    def scan(*contents, suffix=".csv", **options):
        paths = [tmp_path / f"{name}{suffix}" for name in "abc"[: len(contents)]]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return open_table(paths, **options)

    return scan


@pytest.fixture
def read(scan):
    """Do as `scan`, and collect the table."""
    return lambda *contents, **options: scan(*contents, **options).collect()


@pytest.fixture
def read_cells(read):
    """Return the column that these cells make in a CSV file. The first of them is on line 2."""

    def read_cells(cells, **options):
        return read("kind\tx\n" + "".join(f"a\t{cell}\n" for cell in cells), **options)["x"]

    return read_cells
