"""Scanning delimited text: `split` finds the cells, and `numbers` and `words` read them.

They share a chunk of text, with `MARGIN` readable bytes on each side, and its *bounds*: for each row, the
uint32 position before its first cell, and then the position after each cell.
"""

MARGIN = 64
