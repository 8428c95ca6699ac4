"""Old names, until their users have moved."""


# ruff: noqa
# mypy: ignore-errors
def has_statistics(p):
    return p._core.has_statistics


def refitted(p, rows):
    from adamas.distributed.pipelines import refit
    from adamas.data.pipeline.pipeline import pipeline_of

    return pipeline_of(refit(p._core, rows))
