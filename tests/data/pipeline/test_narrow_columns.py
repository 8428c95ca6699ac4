"""A CSV file's short decimals reach the fused passes as whole float32 numbers."""

import numpy as np
import pytest

from adamas import data


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.setattr("adamas.data.tables.csv.chunks.CHUNK_BYTES", 1 << 12)
    random = np.random.default_rng(0)
    lines = [
        f"{a:.3f},{'' if n % 7 == 0 else -999.0 if n % 5 == 0 else f'{b:.2f}'},"
        f"{c:.{1 + n // 400}f},{d!r},{abs(a):.1f},{b:.1f}"
        for n, (a, b, c, d) in enumerate((100 * random.normal(size=(1003, 4))).tolist())
    ]
    (tmp_path / "a.csv").write_text("\n".join(["short,gappy,uneven,long,w,y", *lines]))
    return data.read_table(tmp_path / "a.csv")


def test_only_columns_with_one_divisor_are_left_narrow(table):
    narrow, divisors = table.narrowed(["short", "gappy", "uneven", "long"])
    assert divisors == {"short": 1000, "gappy": 100}
    assert (
        narrow.collect()["short"].to_numpy().astype(float) / 1000 == table.collect()["short"].to_numpy()
    ).all()


@pytest.mark.parametrize("first", [[], [data.Filter("uneven > 0")], [data.Filter("short > 0")]])
def test_they_give_the_same_arrays_as_the_table_in_memory(table, first):
    steps = [*first, data.Missing(-999), data.Impute(indicator=True), data.Standardize()]
    declared, frame = data.Pipeline(steps, target="y", weight="w"), table.collect()
    fitted = declared.fit(table)
    for ours, same, close in zip(
        fitted.arrays(table), fitted.arrays(frame), declared.fit(frame).arrays(frame), strict=True
    ):
        np.testing.assert_array_equal(ours, same)
        np.testing.assert_allclose(ours, close, atol=1e-6)
    assert fitted.transform(table).collect().equals(fitted.transform(frame).collect())
