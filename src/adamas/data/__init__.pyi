from . import datasets as datasets
from .images.folders import read_images as read_images
from .pipeline.pipeline import Pipeline as Pipeline
from .pipeline.steps.categories import Index as Index, OneHot as OneHot
from .pipeline.steps.dates import DateParts as DateParts
from .pipeline.steps.images import LoadImages as LoadImages
from .pipeline.steps.numbers import (
    Impute as Impute,
    Log as Log,
    MinMax as MinMax,
    Missing as Missing,
    RobustScale as RobustScale,
    Standardize as Standardize,
)
from .pipeline.steps.sequences import Pad as Pad, Window as Window
from .pipeline.steps.structure import (
    Cast as Cast,
    Derive as Derive,
    Drop as Drop,
    Filter as Filter,
    Rename as Rename,
    Select as Select,
)
from .pipeline.steps.text import Tokenize as Tokenize
from .shards.preparing import prepare as prepare
from .shards.shards import Shards as Shards
from .splits.tables import folds as folds, split as split
from .tables.reader import read_table as read_table
from .text.reader import read_text as read_text
