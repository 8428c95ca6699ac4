"""Every way of choosing the rows to hold out from training.

`stratified` chooses at random within each class, and `groups_and_times` by a column. `duplicates` corrects a
random choice so that identical rows stay on one side. It finds them with `row_hashes`, to which
`table_hashes` adapts a Polars table. `tables` has the public `split` and `folds`. Only these last two need
Polars.
"""
