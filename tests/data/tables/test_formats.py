import bz2
import gzip
import json
import lzma
import zipfile
from functools import partial

import awkward as ak
import numpy as np
import polars as pl
import pytest
import uproot
from hypothesis import given, settings, strategies as st
from polars.testing import assert_frame_equal

from adamas.data import read_table
from adamas.data.tables import options, source
from adamas.data.tables.formats import arrow_files, json_files, root_files
from adamas.errors import AdamasError, DataWarning


@pytest.fixture(autouse=True, scope="module")
def small_frames():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(source, "FRAME_ROWS", 3)
        patch.setattr(arrow_files, "FRAME_BYTES", 1)
        yield


@pytest.fixture(params=[16, 1 << 20])
def read_json(request, read, monkeypatch):
    monkeypatch.setattr(json_files, "_BLOCK_LENGTH", request.param)
    monkeypatch.setattr(json_files, "_MIN_FOR_POLARS", 0)
    return partial(read, suffix=".jsonl")


def lines(*values):
    return "".join(json.dumps({"v": value}) + "\n" for value in values)


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([*range(200), 2.1], pl.Float64),
        ([1, 2, 3, 2**64 - 1, -1], pl.Int128),
        ([None, None, None, "00123"], pl.String),
        (["NA", "NA", "NA", "SE"], pl.String),
        (["NA", "NA"], pl.String),
        ([[], [], None, [1], [0.5, None]], pl.List(pl.Float64)),
        ([1.0, float("inf")], pl.Float64),
        (["a\u2028b", 'q":', ":null"], pl.String),
    ],
)
def test_json_types_come_from_the_whole_file(read_json, values, kind):
    for text in (
        lines(*values),
        json.dumps([{"v": value} for value in values], indent=1, ensure_ascii=False),
    ):
        found = read_json(text)["v"]
        assert (found.dtype, found.to_list()) == (kind, values)


def test_json_keys_may_come_late_and_markers_among_numbers_are_missing(read_json):
    text = lines("NA", "?", "-", 1, "", 2) + '{"w": {"p": 1}}\n{"w": {"p": 2}}\n{"w": {"q": "x", "p": 3}}'
    found = read_json(text, missing=["-"])
    assert found["v"].to_list() == [None, None, None, 1, None, 2, None, None, None]
    assert found["w"].to_list()[5:] == [None, {"p": 1, "q": None}, {"p": 2, "q": None}, {"p": 3, "q": "x"}]


def test_mixed_json_can_be_given_a_type_or_left_out(read_json):
    assert read_json(lines(1, "2", 3, "4"), types={"v": int})["v"].to_list() == [1, 2, 3, 4]
    assert read_json(lines(1, 2.5, True, "x"), types={"v": str})["v"].to_list() == ["1", "2.5", "true", "x"]
    assert read_json('{"a": 1, "v": 1}\n{"a": 2, "v": [1]}', columns=["a"]).rows() == [(1,), (2,)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_as_it_is_saved(read_json, encoding):
    data = '\r\n{"v": "é"}\r\n\r\n{"v": "b"}'.encode(encoding)
    for compress in (bytes, gzip.compress, bz2.compress, lzma.compress):
        assert read_json(compress(data)).rows() == [("é",), ("b",)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lines(1, 2, 3) + '\n{"v": 4', "line 5 is not JSON"),
        (lines(1, 2) + "null\n", "line 3 should have an object"),
        (lines(1, 2) + '{"v": 1, "v": 2}\n', "line 3 .* 'v' twice"),
        (lines(*range(20), "x"), "line 21"),
        (lines(1, 2, [3]), "line 3"),
        (lines(1, 2, True), "line 3"),
        (lines(2**53 + 1, 2, 0.5), "9007199254740993"),
        (lines(1, 10**50), "line 2"),
        (lines(1) + '{"v": ' + "[" * 5000 + "]" * 5000 + "}", "line 2 .* deeply"),
        ('[{"v": 1},\n{"v": 2}\n{"v": 3}]', "line 3 is not JSON"),
        ('[{"v": 1},\n{"v": 2},', "line 2 is not JSON"),
        ('[{"v": 1}]\n[{"v": 2}]', "goes on after its list"),
        ("[1, 2]", "line 1 should have an object"),
        ("[]", "no records"),
        ('{"v": {"0": 1, "1": 2}}', 'orient="records"'),
        (gzip.compress(lines(*range(99)).encode(), mtime=0)[:-9], "truncated"),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_bad_json_is_refused_with_its_line(read_json, content, message):
    with pytest.raises(AdamasError, match=rf"a\.json\b.*{message}"):
        read_json(content, suffix=".json")


def test_json_past_the_limits_is_refused(read_json, monkeypatch):
    monkeypatch.setattr(options, "MAX_COLUMNS", 50)
    with pytest.raises(AdamasError, match="columns are past the limit"):
        read_json(json.dumps(dict.fromkeys(map(str, range(51)), 1)))
    monkeypatch.setattr(json_files, "MAX_LINE", 99)
    for text in (lines(1, "x" * (3 << 20), 2), json.dumps([{"v": "x" * (3 << 20)}], indent=1)):
        with pytest.raises(AdamasError, match="line 2 is past the limit"):
            read_json(text)


SCALARS = st.one_of(st.none(), st.booleans(), st.integers(), st.floats(allow_nan=False), st.text('1a":[é\\'))


@pytest.mark.slow
@settings(max_examples=200)
@given(st.lists(st.dictionaries(st.sampled_from("ab"), SCALARS | st.lists(SCALARS, max_size=2)), max_size=3))
def test_the_fast_json_parser_is_used_only_where_it_agrees_with_pythons(records):
    frame = json_files._parse_with_polars("\n".join(map(json.dumps, records)))
    if frame is not None:
        assert frame.to_dicts() == [{name: record.get(name) for name in frame.columns} for record in records]
        assert set(frame.columns) == set().union(*records)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("kind", ["<f4", ">i2", "u1", "?"])
def test_numpy_orders_and_shapes(tmp_path, order, kind):
    images = np.arange(7 * 6).reshape(7, 2, 3).astype(kind, order=order)
    matrix = np.asarray(images[:, 0], order=order)
    np.save(tmp_path / "m.npy", matrix)
    np.save(tmp_path / "i.npy", images)
    np.savez_compressed(tmp_path / "z.npz", image=images, y=matrix[:, 1])
    table = read_table(tmp_path / "m.npy").collect()
    assert table.columns == ["column_1", "column_2", "column_3"]
    np.testing.assert_array_equal(table.to_numpy(), matrix)
    archive = read_table(tmp_path / "z.npz").collect()
    np.testing.assert_array_equal(archive["y"], matrix[:, 1])
    for found in (read_table(tmp_path / "i.npy").collect()["column_1"], archive["image"]):
        np.testing.assert_array_equal(found.to_numpy(), images.astype(kind.lstrip("<>")), strict=True)


def test_a_structured_array(tmp_path):
    kind = [("n", ">i4"), ("p", "f4", (2,)), ("s", "S3"), ("η", "M8[s]")]
    with pytest.warns(UserWarning, match="format 3.0"):
        np.save(tmp_path / "a.npy", np.array([(1, (2, 3), b"ab", "2024-01-02T03:04:05")], kind))
    row = read_table(tmp_path / "a.npy").collect().row(0, named=True)
    assert str(row.pop("η")) == "2024-01-02 03:04:05"
    assert row == {"n": 1, "p": [2, 3], "s": "ab"}


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([{}]), "pickled"),
        (np.array(1), "single value"),
        (np.zeros(2, complex), "complex"),
        (np.zeros((0, 10**9), "u1"), "past the limit"),
    ],
)
def test_arrays_that_are_no_tables_are_refused(tmp_path, array, message):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(AdamasError, match=message):
        read_table(tmp_path / "a.npy")


def test_an_archive_needs_arrays_of_one_length_and_a_right_checksum(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "FRAME_ROWS", 1000)
    path = tmp_path / "a.npz"
    np.savez(path, x=np.full(9000, 7, "u1"), y=np.zeros(2), objects=np.array([{}]))
    with pytest.raises(AdamasError, match="'objects' holds pickled"):
        read_table(path)
    with pytest.raises(AdamasError, match="'x' has 9,000, 'y' has 2"):
        read_table(path, columns=["x", "y"])
    assert read_table(path, columns=["y"]).collect().height == 2
    path.write_bytes(path.read_bytes().replace(b"\7\7\7", b"\7\7\6", 1))
    with pytest.raises(AdamasError, match="CRC"):
        read_table(path, columns=["x"]).collect()


def test_a_damaged_workbook_is_named_for_what_it_is(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w") as archive:
        archive.writestr("[Content_Types].xml", "<a/>")
    with pytest.raises(AdamasError, match="workbook"):
        read_table(tmp_path / "a.xlsx")


def test_an_arrow_stream_of_many_batches_keeps_its_dictionaries(tmp_path):
    pyarrow = pytest.importorskip("pyarrow")
    words = [["a", "b"], ["a", "b"], ["c", "a"], ["c", "a"]]
    batches = [pyarrow.record_batch({"w": pyarrow.array(w).dictionary_encode()}) for w in words]
    with pyarrow.ipc.new_stream(str(tmp_path / "a.arrows"), batches[0].schema) as writer:
        for batch in batches:
            writer.write(batch)
    assert read_table(tmp_path / "a.arrows").collect()["w"].to_list() == list("ababcaca")


def test_columns_with_names_like_patterns(tmp_path):
    table = pl.DataFrame({"*": [1], "^a.*$": [2], "ab": [3]})
    table.write_parquet(tmp_path / "a.parquet")
    assert read_table(tmp_path / "a.parquet", columns=["^a.*$", "*"], missing=[1]).collect().rows() == [
        (2, None)
    ]


@pytest.mark.slow
def test_jagged_branches_match_uproots(shared_data, monkeypatch):
    monkeypatch.setattr(root_files, "FRAME_ROWS", 1000)
    path = shared_data / "physics" / "uproot-HZZ.root"
    table = read_table(path).collect()
    assert table.schema["Jet_Px"] == pl.List(pl.Float32)
    with uproot.open(path) as file:
        assert table.to_dict(as_series=False) == {
            b.name: b.array().to_list() for b in file["events"].branches
        }


@pytest.mark.parametrize("make", ["mktree", "mkrntuple"])
def test_a_tree_is_read_range_by_range(tmp_path, make, monkeypatch):
    monkeypatch.setattr(root_files, "FRAME_ROWS", 4)
    arrays = {"a.b": np.arange(3), "jets": ak.Array([[], [1.5, 2.5], []]), "p": np.ones((3, 2), "f4")}
    with uproot.recreate(tmp_path / "a.root") as file:
        getattr(file, make)("t", arrays).extend(arrays)
    expected = pl.DataFrame({"p": arrays["p"], "jets": arrays["jets"].to_list(), "a.b": arrays["a.b"]})
    assert_frame_equal(
        read_table(tmp_path / "a.root", columns=expected.columns).collect(), pl.concat([expected] * 2)
    )


def test_a_tree_is_chosen_among_several(tmp_path):
    path = tmp_path / "a.root"
    with uproot.recreate(path) as file:
        file.mktree("signal", {"x": np.arange(2)})
        file.mktree("more/noise", {"x": np.arange(3)})
        file.mktree("empty", {"x": "f4"})
        file["histogram"] = np.histogram([1.0])
    assert read_table(path, tree="empty").collect().schema == {"x": pl.Float32}
    both = read_table([f"{path}:signal", f"{path}:more/noise"], file_column="f").collect()
    assert both["f"].to_list() == ["a.root:signal"] * 2 + ["a.root:more/noise"] * 3
    for tree in (None, "histogram"):
        with pytest.raises(AdamasError, match="'signal', 'more/noise', 'empty'"):
            read_table(path, tree=tree)


def test_unreadable_branches_are_named(tmp_path):
    path = tmp_path / "a.root"
    with uproot.recreate(path) as file:
        file.mkrntuple("t", {"x": np.arange(2), "odd": ak.Array([1.5, "a"]), "maybe": ak.Array([None, 2])})
    with pytest.warns(DataWarning, match="'odd'"):
        assert read_table(path).collect()["x", "maybe"].rows() == [(0, None), (1, 2)]
    with pytest.raises(AdamasError, match="'odd'"):
        read_table(path, columns=["x", "odd"])
