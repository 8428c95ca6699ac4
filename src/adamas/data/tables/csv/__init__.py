"""Reading delimited text as people save it: checked, typed from every row, and stored for replay.

`layout` works out from a `sample` of the first rows where the table starts, and which rows are `headers`.
A `file` is then cut into `chunks`, whose cells the native kernels parse on several threads, and its `columns`
are stored in a `spool`. `reader` does this for all of a table's files, types them, and replays the spool.
"""
