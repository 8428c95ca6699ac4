import pytest

from adamas.data.tables.csv import CsvOptions, chunks, read_csv


@pytest.fixture(params=["whole", "in pieces"])
def chunking(request, monkeypatch):
    if request.param == "in pieces":
        monkeypatch.setattr(chunks, "CHUNK_BYTES", 40)


@pytest.fixture
def scan(tmp_path):
    def scan(*contents, **options):
        paths = [tmp_path / f"{name}.csv" for name in "abc"[: len(contents)]]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_csv(paths, CsvOptions(**options))

    return scan


@pytest.fixture
def read(scan):
    return lambda *contents, **options: scan(*contents, **options).collect()


@pytest.fixture
def read_cells(read):
    """The column that these cells make. The first of them is on line 2."""

    def read_cells(cells, **options):
        return read("kind\tx\n" + "".join(f"a\t{cell}\n" for cell in cells), **options)["x"]

    return read_cells
