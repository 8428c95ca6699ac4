"""Reading delimited text as people save it: checked, typed from every row, and stored for replay.

`layout` works out from a `sample` of the first rows where the table starts and what its `header` is. A `file`
is then cut into `chunks`, whose cells the native kernels parse on several threads, and its `columns` are
stored in a `spool`. `reader` does this for each of a table's files, infers the types, checks for `totals`,
and replays the spool as frames.
"""

from adamas.data.tables.cells.strings import Parsers  # noqa: F401 OLD
from adamas.data.tables.conventions import Conventions  # noqa: F401 OLD
from adamas.data.tables.csv.conventions import conventions_of, infer_parsers, place_of_row, with_conventions  # noqa: F401 OLD
from adamas.data.tables.options import ReadOptions as CsvOptions  # noqa: F401 OLD
