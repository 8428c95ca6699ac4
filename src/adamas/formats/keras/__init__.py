"""Reading the files of Keras 2 and 3, with h5py alone. Nothing in a file is executed or followed."""

from pathlib import Path

from adamas.data.preprocessing import Preprocessing
from adamas.errors import AdamasError
from adamas.formats.keras import containers, description, loss_specs, weights
from adamas.formats.keras.building import Builder
from adamas.formats.keras.findings import MALFORMED, Findings
from adamas.formats.native import network_json
from adamas.formats.native.model_file import Contents

_SEED = 0  # A file has none, and loading it twice should give the same model.


def read(path: Path) -> Contents:
    with containers.opened(path) as stored:
        findings = Findings()
        try:
            model = description.described(stored, findings)
            weights.locate(model, stored)
            builder = Builder(stored.version, findings)
            network, owners = builder.network(model)
            # What is read back is known to save, and has its weights numbered in order.
            network = network_json.from_json(network_json.to_json(network))
            own_goals = loss_specs.of(stored.compiled, network, findings)
        except MALFORMED as error:
            findings.raise_if_refused()
            raise AdamasError(
                f"it is damaged: its description of the model is not as Keras writes it ({error!r:.80})."
            ) from None
        arrays = weights.read(model, owners, stored)
    findings.warn(path)
    return Contents(network, arrays, _SEED, own_goals, Preprocessing())
