"""Classify the rows of some shards, on however many ranks were started: train.py SHARDS MODEL EPOCHS."""

import sys

import adamas as ad

rank = ad.rank()  # Joining first means that an error on any rank, from here on, ends the job at once.
shards, path, epochs = ad.data.Shards(sys.argv[1]), sys.argv[2], int(sys.argv[3])
hidden = [ad.Dense(256, "relu") for _ in range(3)]
model = ad.Sequential([ad.Input(shards.shape), *hidden, ad.Dense(len(shards.labels), "softmax")], seed=0)
model.fit(
    shards,
    batch_size=4096,
    epochs=epochs,
    metrics=["accuracy"],
    validation=0.1,
    checkpoint=f"{path}.checkpoint.safetensors",
    resume=True,
    distributed=True,
)
if rank == 0:
    model.save(path)
