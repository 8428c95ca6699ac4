"""Importing the model files of Keras 2 and 3, with h5py alone. Nothing in a file is executed or followed.

`read` goes through these steps:

1. `container` opens the zip or the HDF5 file, through the guarded reader in `hdf5`.
2. `layer_tree` parses the JSON into a tree of layers, and `connections` says what each is called on. The
   converters in `layers/` read each layer's `layer_config`, and return a function that builds its ops.
3. `builder` runs those functions in order, each on a `calls.KerasCall`. It follows masks, and
   works out `result_types` by Keras's rules for `integers`. `call_order` gives Keras's order of calls.
4. `compile_config` translates the losses and the metrics, and `weights` finds each layer's arrays.

Whatever Adamas lacks is collected in a `compatibility` report, so that one error or warning names it all.
"""

from pathlib import Path

from adamas.data.preprocessing import Preprocessing
from adamas.errors import AdamasError
from adamas.formats.keras.builder import NetworkBuilder
from adamas.formats.keras.compatibility import MALFORMED_ERRORS, CompatibilityReport
from adamas.formats.keras.compile_config import read_loss_specs
from adamas.formats.keras.container import open_keras_file
from adamas.formats.keras.layer_tree import parse_model
from adamas.formats.keras.weights import locate_weights, read_weights
from adamas.formats.native import network_json
from adamas.formats.native.model_file import Contents

_SEED = 0  # A file has none, and loading it twice should give the same model.


def read(path: Path) -> Contents:
    """Import a `.keras` or HDF5 file."""
    report = CompatibilityReport()
    with open_keras_file(path) as file:
        try:
            model = parse_model(file, report)
            locate_weights(model, file)
            network, weights = NetworkBuilder(file.version, report).build(model)
            network = network_json.round_trip(network)
            loss_specs = read_loss_specs(file.compile_config, network, report)
        except MALFORMED_ERRORS as error:
            report.raise_if_refused()
            raise AdamasError(
                f"it is damaged: its description of the model is not as Keras writes it ({error!r:.80})."
            ) from None
        arrays = read_weights(model, weights, file)
    report.warn(path)
    return Contents(network, arrays, _SEED, loss_specs, Preprocessing())
