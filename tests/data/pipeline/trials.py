"""Ways to run a pipeline that check, each time, what holds of all."""

import polars as pl

from adamas import data


def applied(steps, train, later=None, **settings):
    """The table after these steps. Its schema is the one that was known without rows."""
    pipeline = data.Pipeline(steps, **settings).fit(pl.DataFrame(train))
    lazy = pipeline.transform(pl.DataFrame(train if later is None else later))
    found = lazy.collect()
    assert found.schema == lazy.collect_schema()
    assert later is not None or found.schema == pipeline.schemas()[-1]
    return found


def values(steps, train, later=None, **settings):
    return applied(steps, train, later, **settings).to_dict(as_series=False)
