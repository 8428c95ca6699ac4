"""Reading ROOT's TTrees and RNTuples, through uproot."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl

from adamas.data.tables.columns import from_awkward
from adamas.data.tables.messages import decoding, listed, option_with
from adamas.data.tables.options import ReadOptions
from adamas.data.tables.source import FRAME_ROWS, TableSource
from adamas.errors import AdamasError, DataWarning
from adamas.extras import require

_TREES = ("TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple")


def open_root(path: Path, options: ReadOptions) -> TableSource:
    require("uproot", "Reading a ROOT file")
    require("awkward", "Reading a ROOT file")
    with _open_tree(path, options.tree) as tree:
        branches = _branches(tree)
        record = tree.to_akform()[0] if hasattr(tree, "to_akform") else None
        dtypes = {name: _dtype_of(branches[name], record) for name in options.choose_columns(branches)}
    schema = {name: dtype for name, dtype in dtypes.items() if dtype is not None}
    if unreadable := [name for name in dtypes if name not in schema]:
        clause = f"branches hold objects, not numbers, text or lists of those: {listed(unreadable)}"
        if options.columns or not schema:
            raise AdamasError(f"these {clause}.")
        warnings.warn(f"In {path}, these skipped {clause}.", DataWarning, 2)

    def read(columns: list[str]) -> Iterator[pl.DataFrame]:
        with _open_tree(path, options.tree) as tree:
            branches = _branches(tree)
            for arrays in _entry_ranges(tree, [branches[name] for name in columns]):
                yield pl.DataFrame({name: from_awkward(a) for name, a in zip(columns, arrays, strict=True)})

    return TableSource(schema, read)


@contextmanager
def _open_tree(path: Path, name: str | None) -> Iterator[Any]:
    import uproot

    # Given a name, uproot would look in it for a URL and an object's path.
    with decoding("a ROOT file"), path.open("rb") as file, uproot.open(file, array_cache=None) as folder:
        size = path.stat().st_size
        if size < folder.file.fEND:
            raise AdamasError(f"it is truncated: it has {size:,} of its {folder.file.fEND:,} bytes.")
        trees = [key for key, class_name in folder.classnames(cycle=False).items() if class_name in _TREES]
        if not trees:
            raise AdamasError("it has no TTree or RNTuple.")
        if name is None and len(trees) > 1:
            raise AdamasError(
                f"it has the trees {listed(trees)}. Choose one, with {option_with('tree', trees[0])}."
            )
        if name is not None and name.strip("/").partition(";")[0] not in trees:
            raise AdamasError(f"it has no tree {name!r}, only {listed(trees)}.")
        yield folder[name or trees[0]]


def _branches(tree: Any) -> dict[str, Any]:
    """Return the branches that hold values, by name, or by full path where two have the same name."""
    import uproot

    if not isinstance(tree, uproot.TTree):
        return {field.name: field for field in tree.fields}
    leaves = {path: branch for path, branch in tree.items(recursive=True) if not branch.branches}
    names = [branch.name for branch in leaves.values()]
    if len(set(names)) == len(names):
        return dict(zip(names, leaves.values(), strict=True))
    return {path if names.count(branch.name) > 1 else branch.name: branch for path, branch in leaves.items()}


def _dtype_of(branch: Any, record: Any) -> pl.DataType | None:
    """Return a branch's type, or None if no column can hold it. `record` is an RNTuple's form, or None."""
    import awkward as ak

    try:
        form = (
            branch.interpretation.awkward_form(branch.file) if record is None else record.content(branch.name)
        )
        return from_awkward(ak.Array(form.length_zero_array())).dtype
    except Exception:  # Uproot has many classes for what it cannot interpret, with no common base.
        return None


def _entry_ranges(tree: Any, branches: list[Any]) -> Iterator[list[Any]]:
    """Yield the branches' arrays, for one range of entries after another."""
    import uproot

    if not tree.num_entries:
        return
    if not isinstance(tree, uproot.TTree):
        names = {field.name for field in branches}
        for cluster in tree.cluster_summaries:
            start, stop = cluster.num_first_entry, cluster.num_first_entry + cluster.num_entries
            arrays = tree.arrays(
                filter_field=lambda f: _top_field(f).name in names, entry_start=start, entry_stop=stop
            )
            yield [arrays[field.name] for field in branches]
        return
    wanted = {id(branch) for branch in branches}
    # Uproot gives the arrays in the tree's own order.
    order = [id(branch) for branch in tree.itervalues(recursive=True) if id(branch) in wanted]
    size = sum(branch.uncompressed_bytes for branch in branches)
    step = min(max(tree.num_entries * (16 << 20) // max(size, 1), 1), FRAME_ROWS)
    for arrays in tree.iterate(filter_branch=lambda branch: id(branch) in wanted, step_size=step, how=tuple):
        found = dict(zip(order, arrays, strict=True))
        yield [found[id(branch)] for branch in branches]


def _top_field(field: Any) -> Any:
    return field if field.top_level else _top_field(field.parent)
