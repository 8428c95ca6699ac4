"""Inferring a column's type from the text in its cells, whichever format the text comes from.

`parsers` lists every way to parse a cell, with the patterns in `numbers` and `dates`. A `ColumnScan` tries
them on all of a column's cells in one file. `inference` merges what the scans found and decides the
types, for string columns in `strings` and for CSV files in `csv.reader`. `strays` tells a column of numbers
with a few stray words from a column of text.
"""
