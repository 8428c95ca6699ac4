"""Old names, until their users have moved."""

# ruff: noqa
# mypy: ignore-errors
from adamas.data.pipeline.reading import is_files, schema_of, open_table, check_columns as check_has


def opened(source, needed=None, options=None):
    return open_table(source, options)


def own_images(source, division):
    from adamas.distributed.pipelines import read_share

    return read_share(source, division)
