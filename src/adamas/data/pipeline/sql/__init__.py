"""The SQL expressions of `Derive` and `Filter`, which may come from an untrusted file.

Polars evaluates them. `expression.py` first checks that one reads only its own row, and binds it to columns.
`parser.py` gives a syntax tree, from which `cost.py` estimates its work, and `overflow.py` builds the checks
of its integer arithmetic. `derivatives.py` differentiates it.
"""
