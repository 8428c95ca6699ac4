"""Import the sentence encoder MiniLM as it is published, check it against ONNX Runtime, and race the two.

The file is onnx/model.onnx of Xenova/all-MiniLM-L6-v2, from Hugging Face. The sentences are random tokens. In
a batch, each is from half the length to all of it, and is padded.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from adamas.bench.workloads import Array
from benchmarks import imported
from benchmarks.harness import new_parser

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
VOCABULARY = 30_522
SHAPES = ((1, 16), (1, 128), (32, 16), (32, 128))
"""The numbers of sentences and of tokens."""
TOLERANCE = 1e-4


def published() -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(REPOSITORY, "onnx/model.onnx"))


def sentences(count: int, length: int, vocabulary: int = VOCABULARY) -> dict[str, Array]:
    random = np.random.default_rng([count, length])
    lengths = [length, *random.integers((length + 1) // 2, length + 1, count - 1)]
    mask = (np.arange(length) < np.array(lengths)[:, None]).astype(np.int64)
    tokens = random.integers(1, vocabulary, (count, length)) * mask
    return {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}


def race(
    path: Path,
    rounds: int,
    shapes: Sequence[tuple[int, int]] = SHAPES,
    seconds: float = imported.SECONDS_PER_CASE,
) -> None:
    reference, cases = imported.with_onnxruntime(path), []
    for count, length in shapes:
        inputs = sentences(count, length)
        cases.append(imported.Case(f"{count} of {length} tokens", inputs, reference(inputs)))
    del reference  # Its threads would spin beside the contenders'.
    imported.race(path, cases, "ONNX Runtime", TOLERANCE, rounds, seconds)


def main(arguments: list[str] | None = None) -> None:
    options = new_parser("minilm", __doc__).parse_args(arguments)
    race(published(), options.rounds)


if __name__ == "__main__":
    main()
