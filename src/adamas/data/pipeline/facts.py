"""Old names, until their users have moved."""


# ruff: noqa
# mypy: ignore-errors
def given_columns(p):
    return p._core.training_columns


def targets(p):
    return list(p._core.spec.target.columns)


def target_width(p):
    return p._core.target_width


def vocabulary_sizes(p):
    return p._core.vocabulary_sizes


def target_unit(p):
    return p._core.target_unit
