"""Old names."""  # OLD

from adamas.data.shards.temporary import spool_table as temporary  # noqa: F401
from adamas.distributed.shards import spool_table as temporary_together, write_table  # noqa: F401
