"""Fine-tune the sentence encoder MiniLM, as published in ONNX, to tell favourable film reviews from others.

It needs `pip install ".[onnx]" huggingface-hub "tokenizers>=1"`, and downloads Xenova/all-MiniLM-L6-v2.
"""

import numpy as np
import text
from common import parse_arguments, report
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer, Truncation

import adamas as ad

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
TOKENS = 128
ROWS = 2000
BATCH_SIZE = 16


def encoded(tokenizer, reviews):
    """Return the encoder's inputs for the last tokens of each review, where the verdict usually is."""
    options = {"truncation": Truncation(TOKENS, direction="left"), "padding": Padding(length=TOKENS)}
    encodings = tokenizer.compile().encode_batch(reviews, **options)
    return [
        np.array([getattr(each, name) for each in encodings])
        for name in ("ids", "attention_mask", "type_ids")
    ]


def classifier(encoder, seed):
    """Put a new head on the mean of the real tokens' vectors, which is how MiniLM embeds a sentence."""
    tokens, mask, kinds = (ad.Input((None,)) for _ in range(3))
    vectors = encoder([tokens, mask, kinds])
    mean = ad.ops.sum(vectors * mask[:, :, None], 1) / ad.ops.sum(mask, 1, keepdims=True)
    return ad.Model([tokens, mask, kinds], ad.Dense(1, "sigmoid", name="head")(mean), seed=seed)


def main():
    args = parse_arguments(__doc__, text.REVIEWS, epochs=1)
    tokenizer = Tokenizer.from_file(str(hf_hub_download(REPOSITORY, "tokenizer.json")))
    (train, y), (test, y_test) = (
        text.raw_reviews(args.data, name, args.rows or ROWS) for name in ("train", "test")
    )
    model = classifier(ad.load(hf_hub_download(REPOSITORY, "onnx/model.onnx"), args.device), args.seed)
    steps = args.epochs * -(-len(y) // BATCH_SIZE)
    optimizer = ad.Adam(
        ad.CosineDecay(0.0, steps - steps // 10, warmup_target=1e-4, warmup_steps=steps // 10)
    )
    model.fit(
        encoded(tokenizer, train),
        y,
        batch_size=BATCH_SIZE,
        epochs=args.epochs,
        optimizer=optimizer,
        metrics=["accuracy"],
    )
    report(model.evaluate(encoded(tokenizer, test), y_test))


if __name__ == "__main__":
    main()
