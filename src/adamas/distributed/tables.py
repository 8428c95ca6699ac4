"""Reading a table on several ranks: sharing out its files, and merging what each rank finds in its own.

These are the steps of `open_table` and `infer_types`, with a gather and a merge after each. So every rank
gets the columns, the types and the errors that one process would.
"""

from collections import ChainMap, Counter
from contextlib import closing
from typing import Any

from adamas.data.forks import check_polars_usable
from adamas.data.tables.binding import CACHE_BYTES
from adamas.data.tables.cells.inference import Evidence, TypeInference
from adamas.data.tables.opening import TableReader
from adamas.data.tables.options import ReadOptions
from adamas.data.tables.reader import find_sources, open_table
from adamas.data.tables.table import Table
from adamas.distributed.division import Division
from adamas.process_group import ProcessGroup


def read_share(source: object, division: Division, **given: Any) -> Table:
    """Return this rank's rows of what `open_table` would give. On several ranks, `source` must be files."""
    ranks = division.ranks
    if ranks.count == 1:
        return open_table(source, **given)
    check_polars_usable()
    options = ReadOptions(**given)
    files = ranks.on_first("finding files", lambda: find_sources(source))
    share = division.of_files([file.path for file in files])
    reader = TableReader(files, options, share, ranks.count * CACHE_BYTES)
    outlines = ChainMap(*ranks.on_each("opening files", reader.open))
    for inference in reader.inferences(outlines):
        _infer_types(inference, ranks)
    return Table.of(reader.table, is_ordered=True)


def _infer_types(inference: TypeInference, ranks: ProcessGroup) -> None:
    def choose_and_sample() -> dict[str, Counter[str]]:
        inference.choose_types(evidence)
        return inference.sample_text()

    with closing(inference):
        evidence = sum(ranks.on_each("reading cells", inference.scan), Evidence())
        by_rank = ranks.on_each("choosing columns' types", choose_and_sample)
        samples = {name: sum((sample[name] for sample in by_rank), Counter[str]()) for name in by_rank[0]}
        problems = ranks.on_each("checking cells", lambda: inference.find_problems(samples))
        # For each check, the earliest rank has the earliest row.
        inference.report(next(filter(None, messages), None) for messages in zip(*problems, strict=True))
