"""Networks whose graphs or losses changed in version 4, and the files that version 3 wrote of them.

Running this module with a release of that version on the path wrote `released/networks-v3/`.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import onnx

import adamas as ad

FOLDER = Path(__file__).parents[1] / "released" / "networks-v3"
TOKENS = np.array([[1, 0, 1, 2, 0, 0], [0, 3, 2, 4, 1, 0], [2, 2, 0, 0, 0, 0], [4, 1, 3, 0, 2, 1]])
LABELS = np.array([0, 1, 1, 0])


def masked():
    tokens = ad.Input((None,))
    h = ad.Embedding(5, 2, "random_normal", mask_zero=True)(tokens)
    pooled = ad.GlobalAveragePooling1D()(ad.MaxPooling1D(3, 2, name="pool")(h))
    both = ad.ops.concatenate([h, h], -1).mean(1) + h[..., :1].sum(1) + h[:, -1, 1:]
    return ad.Model(tokens, ad.Dense(2, "softmax")(ad.Concatenate(name="summary")([pooled, both])), seed=0)


def normalized():
    layers = [ad.Dense(3), ad.BatchNormalization(), ad.Dense(2, "softmax"), ad.Activation("softmax")]
    return ad.Sequential([ad.Input((6,)), *layers], seed=0)


def tagger():
    layers = [ad.Embedding(5, 2, mask_zero=True), ad.SimpleRNN(2, return_sequences=True, name="rnn")]
    return ad.Sequential([ad.Input((None,)), *layers, ad.Dense(1)], seed=0)


def imported(folder, activation="Relu", head="tanh"):
    """Version 3 had other weights for the transposed convolution and the resize, and more layers."""
    text = f"""<ir_version: 8, opset_import: ["": 17]>
    network (float[n, 6] x) => (float[n, 8] y)
    <int64[4] shape = {{-1, 2, 1, 3}}, float[2, 1, 1, 2] w = {{0.1, -0.2, 0.3, 0.4}},
     float[4] by = {{1, 1, 2, 1}}, float least = {{0.2}}> {{
        images = Reshape(x, shape)
        wide = ConvTranspose(images, w)
        tall = Resize<mode = "linear">(wide, , by)
        active = {activation}(tall)
        is_large = Greater(active, least)
        kept = Where(is_large, active, tall)
        turned = Transpose<perm = [0, 1, 3, 2]>(kept)
        scores = MatMul(kept, turned)
        shares = Softmax(scores)
        mixed = MatMul(shares, kept)
        y = Flatten(mixed)
    }}"""
    onnx.save(onnx.parser.parse_model(text), path := Path(folder) / "network.onnx")
    return ad.load(path).with_head([ad.Dense(2, head), ad.Dense(2, "softmax")], after="flatten", seed=0)


def fit(model, epochs, path, **options):
    return model.fit(TOKENS, LABELS, 2, epochs, False, optimizer=ad.Adam(0.1), checkpoint=path, **options)


def with_mean(model, after):
    return model.with_head([ad.GlobalAveragePooling1D()], after=after)


if __name__ == "__main__":
    FOLDER.mkdir()
    expected = {}
    for make in (masked, normalized):
        fit(model := make(), 2, FOLDER / f"{make.__name__}.safetensors")
        expected[make.__name__] = own = {"predict": model.predict(TOKENS).tolist()}
        own["loss"] = fit(model := make(), 4, None)["loss"]
        own["resumed"] = model.predict(TOKENS).tolist()
    model = ad.load(FOLDER / "masked.safetensors")
    expected["masked"]["longer"] = model.predict(np.pad(TOKENS, [(0, 0), (1, 2)])).tolist()
    expected["masked"]["head"] = model.with_head([ad.Rescaling(2)], after="summary").predict(TOKENS).tolist()
    tagger().save(FOLDER / "tagger.safetensors")
    expected["tagger"] = {"head": with_mean(tagger(), "rnn").predict(TOKENS).tolist()}
    with tempfile.TemporaryDirectory() as folder:
        fit(imported(folder), 2, FOLDER / "imported.safetensors")
        expected["imported"] = {"loss": fit(model := imported(folder), 4, None)["loss"]}
        expected["imported"]["resumed"] = model.predict(TOKENS).tolist()
    (FOLDER / "expected.json").write_text(json.dumps(expected) + "\n")
