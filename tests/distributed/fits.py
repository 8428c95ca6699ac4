"""Fits that one process and several ranks both run. As a script, each rank pickles what it ends with."""

import os
import pickle
import sys
from pathlib import Path

import numpy as np

import adamas as ad
from adamas.distributed.world import world
from tests.distributed.sparing import spare_the_cores
from tests.support import long_run, own_steps
from tests.support.networks import classifier, cnn, images, points, siamese

# SGD, since Adam turns the rounding of a gradient that should be 0 into a whole step.
SGD = ad.SGD(0.05, momentum=0.9)


def convolutions(device, **options):
    model = cnn(seed=ad.rank(), device=device)  # Rank 0's seed and weights must hold.
    return model, model.fit(*images(41), 10, 2, optimizer=ad.SGD(0.01), metrics=["accuracy"], **options)


def batch_norm(device, **options):
    """The last batch has two rows, so that it has a spread, and yet all are on rank 0."""
    x = ad.Input((6, 6, 2))
    first = ad.Conv2D(4, 3, padding="same", use_bias=False)(ad.RandomFlip("horizontal")(x))
    first = ad.ReLU()(ad.BatchNormalization()(first))
    second = ad.BatchNormalization()(ad.Conv2D(4, 3, padding="same")(first))
    hidden = ad.Dropout(0.3)(ad.GlobalAveragePooling2D()(ad.Add()([first, second])))
    model = ad.Model(x, ad.Dense(2)(hidden), seed=ad.rank(), device=device)
    random = np.random.default_rng(1)
    x, y = random.normal(3, 2, (58, 6, 6, 2)), random.normal(1000, 1, (58, 2))
    optimizer = ad.SGD(0.05, momentum=0.9, global_clipnorm=1)
    settings = {"loss": "huber", "metrics": ["mae", "rmse", "r2"], "validation": (x[:2], y[:2])}
    return model, model.fit(x, y, 8, 2, optimizer=optimizer, **settings, **options)


def sampling(device, **options):
    """The layer draws for each row and once for the whole batch, in validation too."""
    noise = ad.Lambda(lambda x: x * ad.ops.random_uniform((4,)) + ad.ops.random_normal(x.shape))
    model = ad.Sequential([ad.Input((4,)), noise, ad.Dense(3, "softmax")], seed=ad.rank(), device=device)
    return model, model.fit(*points(41), 10, 2, optimizer=SGD, validation=0.25, **options)


def mixing_losses(device, **options):
    """One loss sums over the rows, and one pairs them. Only rank 0 has rows in the last batch."""

    class Spread(ad.Layer):
        def build(self, x, scope):
            scope.add_loss(x.var(axis=0).sum() + x.max())
            return x

    def contrastive(y, outputs):
        return -(ad.ops.log_softmax(outputs @ y.T) * np.eye(len(y))).sum(axis=1)

    dense = ad.Dense(4, "tanh", kernel_regularizer="l2", activity_regularizer="l1")
    model, x = ad.Sequential([ad.Input((4,)), dense, Spread()], seed=ad.rank(), device=device), points(43)[0]
    settings = {"loss": contrastive, "optimizer": SGD, "validation": (x, x[::-1])}
    return model, model.fit(x, x, 10, 2, **settings, **options)


def composed(device, **options):
    """A model is called twice, and a free weight scales the result."""
    model = siamese(seed=ad.rank(), device=device)
    return model, model.fit(*points(40), 10, 2, optimizer=SGD, **options)


def equal_sums(device, **options):
    """The two biases' gradients become one value on a CPU, which need not unpool to add up."""
    x = ad.Input((4, 4, 2))
    both = ad.Add()([ad.MaxPooling2D()(ad.Conv2D(4, 1)(x)), ad.Conv2D(4, 2, strides=2)(x)])
    model = ad.Model(x, ad.Dense(3, "softmax")(ad.Flatten()(both)), seed=ad.rank(), device=device)
    x = np.random.default_rng(3).normal(size=(20, 4, 4, 2))
    return model, model.fit(x, points(20)[1], 10, optimizer=SGD, **options)


def sequences(device, **options):
    """With masks, and a table of which momentum must move only the entries that some rank looked up."""
    table = ad.Embedding(40, 4, mask_zero=True, sparse_updates=True)
    layers = [ad.Input((5,), dtype="int32"), table, ad.GRU(4, dropout=0.2), ad.Dense(1, "sigmoid")]
    model = ad.Sequential(layers, seed=ad.rank(), device=device)
    x = np.random.default_rng(2).integers(0, 40, (23, 5)) * (np.arange(5) < np.arange(23)[:, None] % 5 + 1)
    return model, model.fit(x, x[:, 0] % 2, 7, 2, optimizer=SGD, metrics=["precision"], **options)


def table_in_groups(device, **options):
    """An update moves the entries that any rank looked up in any batch of its group."""
    layers = [ad.Embedding(40, 4, sparse_updates=True), ad.Flatten(), ad.Dense(1, "sigmoid")]
    model = ad.Sequential([ad.Input((2,), dtype="int32"), *layers], seed=ad.rank(), device=device)
    x = np.random.default_rng(2).integers(0, 40, (29, 2))
    optimizer = ad.SGD(0.5, momentum=0.9, gradient_accumulation_steps=2)
    return model, model.fit(x, x[:, 0] % 2, 7, 2, optimizer=optimizer, **options)


def wide(seed=0, device="cpu", between=()):
    """Two of its matrices are large."""
    first, *others = (ad.Dense(units, "tanh") for units in (701, 400, 699))
    layers = [ad.Input((4,)), first, *between, *others, ad.Dense(3, "softmax")]
    return ad.Sequential(layers, seed=seed, device=device)


def large_matrices(device, **options):
    """A CPU updates them in strips, and a GPU sends two buckets. Only rank 0 has rows in the last batch."""
    model = wide(ad.rank(), device)
    return model, model.fit(*points(23), 10, 2, optimizer=ad.SGD(0.01, momentum=0.9), **options)


def strips_go_on_alone(device, **options):
    """With the moments of the others' strips."""
    model, optimizer = wide(ad.rank(), device), ad.AdamW(epsilon=0.01, weight_decay=0.5, clipnorm=0.05)
    history = model.fit(*points(38), 11, optimizer=optimizer, **options)
    model.fit(*points(22), 11, verbose=False)
    return model, history


def strips_among_sums(device, **options):
    """A penalty reads the whole of one large matrix."""
    model = wide(
        ad.rank(),
        device,
        [ad.Dense(701, kernel_regularizer=ad.L2(1e-3)), ad.BatchNormalization(), ad.ReLU(), ad.Dropout(0.6)],
    )
    return model, model.fit(*points(43), 20, optimizer=ad.SGD(0.05, global_clipnorm=0.5), **options)


def strips_of_sequences(device, **options):
    """And a large matrix that is used twice, whose gradient is added up."""
    twice = ad.Dense(520, "tanh")
    layers = [ad.Input((3, 4)), ad.Dense(520, "relu"), twice, twice, ad.Dense(530, "tanh"), ad.Dense(2)]
    model, x = ad.Sequential(layers, seed=ad.rank(), device=device), points(57)[0].reshape(19, 3, 4)
    return model, model.fit(x, x[..., :2], 7, loss="mse", optimizer=ad.SGD(0.01, momentum=0.9), **options)


def varying_lengths(device, **options):
    """The large matrix has strips in the bucket of 16 steps, and none in that of 32."""
    layers = [ad.Input((None, 520)), ad.Dense(520, "tanh"), ad.GlobalAveragePooling1D()]
    model, random = ad.Sequential(layers, seed=ad.rank(), device=device), np.random.default_rng(4)
    x = [random.normal(size=(20 if row == 17 else 1 + row % 7, 520)) for row in range(31)]
    y, settings = random.normal(size=(31, 520)), {"loss": "mse", "optimizer": ad.SGD(1.0, momentum=0.9)}
    return model, model.fit(x, y, 10, 2, validation=(x[:3], y[:3]), **settings, **options)


def strips_side_by_side(device, **options):
    """Matrices with inputs or gradients in common, and one that takes another's result as it is."""
    hidden = ad.Dense(520, "tanh")(x := ad.Input((4,)))
    both = ad.Add()([ad.Dense(521)(hidden), ad.Dense(521)(hidden), ad.Dense(521)(ad.ReLU()(hidden))])
    both = ad.Dense(530, use_bias=False)(ad.Dense(520, use_bias=False)(both))
    model = ad.Model(x, ad.Dense(3, "softmax")(both), seed=ad.rank(), device=device)
    return model, model.fit(*points(21), 10, optimizer=ad.SGD(0.01), **options)


def strips_in_groups(device, **options):
    """Each epoch ends with a short group and the average. A constraint keeps one large matrix whole."""
    model = wide(ad.rank(), device, [ad.Dense(701, "tanh", kernel_constraint=ad.MaxNorm(0.9))])
    averaging = {"use_ema": True, "ema_momentum": 0.5, "ema_overwrite_frequency": 3}
    optimizer = ad.SGD(0.05, global_clipnorm=0.5, gradient_accumulation_steps=3, **averaging)
    return model, model.fit(*points(43), 10, 2, optimizer=optimizer, validation=points(5), **options)


def callbacks(device, **options):
    return long_run.fit(classifier(ad.rank(), device), optimizer=SGD, batch_size=13, **options)


def weighted_points(rows):
    x, y = points(rows)
    return x, y, np.linspace(-0.5, 2, rows)


def shards(device, **options):
    """A last batch of one row, after rows that lie in several windows."""
    model = classifier(ad.rank(), device)
    settings = {"metrics": ["roc_auc", "f1"], "class_weight": {0: 2}, "optimizer": SGD} | options
    return model, model.fit("shards", None, 100, 2, **settings)


def split_shards(device, **options):
    return shards(device, validation=0.3, **options)


def shards_in_turn(device, **options):
    return shards(device, shuffle=False, validation="shards", **options)


def iterable(device, **options):
    def batches():
        return zip(*(np.array_split(each, 7) for each in weighted_points(101)), strict=True)

    model = classifier(ad.rank(), device)
    return model, model.fit(batches, None, 20, 2, optimizer=SGD, validation=batches, **options)


def second_fit(device, **options):
    """Only rank 0 has trained before, so only it has moments and a step count."""
    model, (x, y) = classifier(0, device), points(45)
    if ad.rank() == 0:
        model.fit(x, y, 10, optimizer=SGD, verbose=False)
    return model, model.fit(x, y, 10, optimizer=SGD, **options)


IN_STRIPS = (
    *(large_matrices, strips_go_on_alone, strips_among_sums),
    *(strips_of_sequences, strips_side_by_side, strips_in_groups),
)
FITS = {
    fit.__name__: fit
    for fit in (
        *(convolutions, batch_norm, equal_sums, sampling, composed, sequences, callbacks, *IN_STRIPS),
        *(mixing_losses, shards, split_shards, shards_in_turn, iterable, second_fit, table_in_groups),
        varying_lengths,
    )
}


def outcome(name, device, **options):
    if name in own_steps.FITS:
        return own_steps.outcome(own_steps.FITS[name], device, **options)
    model, history = FITS[name](device, verbose=False, **options)
    return model.get_weights(), dict(history)


def with_small_windows(change=setattr):
    from adamas.data.shards import order

    for name, value in {"_BLOCK_BYTES": 256, "_WINDOW_BYTES": 1, "_FEWEST_STRATA": 45}.items():
        change(order, name, value)


def disable_shared_memory(how):
    from adamas.distributed import shared_memory

    if how == "machines":
        world().machines = world().count
    elif how == "no room":
        shared_memory._FOLDER = "absent"


if __name__ == "__main__":
    spare_the_cores()
    disable_shared_memory(os.environ.get("WITHOUT_SHARED_MEMORY"))
    with_small_windows()
    devices = sys.argv[1].split(",")  # For each rank in turn.
    found = {
        name: outcome(name, devices[ad.rank() % len(devices)], distributed=True) for name in sys.argv[2:]
    }
    found["has common memory"] = world()._common_memory is not None
    Path(f"rank {ad.rank()}").write_bytes(pickle.dumps(found))
