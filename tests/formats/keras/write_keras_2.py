"""Writes the files in keras_2/, with their inputs and Keras's outputs. CI has no TensorFlow to do so.

Run it in this folder as `python write_keras_2.py tf_keras h5 keras` with tf_keras 2.22, and as
`python write_keras_2.py keras keras` with TensorFlow 2.13, whose zips have another layout.
"""

import importlib
import io
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import zoo

keras = importlib.import_module(sys.argv[1])
version = "2.13" if sys.argv[1] == "keras" else "2.22"
models = [zoo.image, zoo.nested, zoo.sequences, zoo.tied] if version == "2.13" else zoo.MODELS
with (
    tempfile.TemporaryDirectory() as folder,
    zipfile.ZipFile(f"keras_2/{version}.zip", "w", zipfile.ZIP_LZMA) as archive,
):
    for make in models:
        model, inputs = make(keras)
        outputs = zoo.predictions(zoo.scrambled(model), inputs)
        arrays = io.BytesIO()
        np.savez(
            arrays, **{f"{n}{i}": a for n, own in (("x", inputs), ("y", outputs)) for i, a in enumerate(own)}
        )
        archive.writestr(f"{make.__name__}.npz", arrays.getvalue())
        for suffix in sys.argv[2:]:
            path = Path(folder, f"{make.__name__}.{suffix}")
            model.save(path)
            archive.write(path, path.name)
