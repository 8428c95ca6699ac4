"""A fitted pipeline in the form that the exporters write.

`operations.py` defines that form, and needs no Polars. `lowering.py` builds it from a pipeline's plan, with
`text.py` for the lookup tables of text. `reference.py` evaluates it in NumPy, for self-tests. A new operation
needs a case in `reference.py`, in `c/pipeline.py` and in `onnx/writer/pipeline.py`.
"""

from adamas.data.preprocessing import Preprocessing
from adamas.extras import require
from adamas.formats.pipeline.operations import ExportedPipeline
from adamas.nn.network import Network


def exported_pipeline(
    preprocessing: Preprocessing, network: Network, *, can_fold: bool = False, step: Network | None = None
) -> ExportedPipeline:
    """Describe a model's pipeline for export. One error names every step that cannot be exported.

    `can_fold` tells whether the format can replace the characters of a text, to ignore case and spaces. Given
    `step`, the network for one time step, the result is for one time step too. LoadImages is left out, with
    a warning.
    """
    require("polars", "Exporting a pipeline")
    from adamas.formats.pipeline.lowering import lower

    assert preprocessing.core
    preprocessing.core.refuse_casts(
        network.truncated_inputs, "in an export", "Export it with preprocessing=False."
    )
    return lower(preprocessing.core.plan, network, can_fold, step)
