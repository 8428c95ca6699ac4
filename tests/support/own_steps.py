"""Fits with a user's step that mix rows in many ways. Tests run them on each device, and on ranks.

Each takes a device and options for `fit`, and returns the weights that it trains, and its history. On ranks,
only rank 0 has the seeds that one process has. They use SGD, since Adam turns the rounding of a gradient that
should be 0 into a whole step.
"""

import numpy as np

import adamas as ad
from adamas import ops
from tests.support.networks import classifier, points

SGD = ad.SGD(0.05, momentum=0.9)


def network(sizes, seed, device="cpu", between=()):
    layers = [ad.Input(sizes[:1]), ad.Dense(sizes[1], "tanh"), *between, ad.Dense(sizes[2])]
    return ad.Sequential(layers, seed=None if ad.rank() else seed, device=device)


def squared_error_step(model, optimizer=SGD):
    trainer = ad.Trainer(model, optimizer)

    def step(x, y):
        trainer.minimize(loss := ((model(x, training=True) - y) ** 2).mean())
        return {"loss": loss}

    return step


def gan(device, **options):
    """Noise, dropout and batch statistics on joined rows. Only rank 0 has rows in the last batch."""
    generator = network((2, 6, 4), 0, device)
    critic = network((4, 8, 1), 1, device, [ad.BatchNormalization(), ad.Dropout(0.2)])
    slow, offset = network((2, 6, 4), 2, device), ad.Weight([ad.rank()] * 4, name="offset", device=device)
    generators = ad.Trainer([generator, offset], ad.SGD(ad.CosineDecay(0.1, 40), momentum=0.5))
    critics = ad.Trainer(critic, SGD)

    def step(real):
        fake = generator(ops.random_normal((len(real), 2))) + offset
        scores = critic(ops.concatenate([real, fake]), training=True)
        critic_loss = ops.softplus(-scores[: len(real)]).mean() + ops.softplus(scores[len(real) :]).mean()
        critics.minimize(critic_loss)
        generators.minimize(generator_loss := ops.softplus(-critic(fake, training=True)).mean())
        for old, new in zip(slow.weights, generator.weights, strict=True):
            old.assign(0.9 * old + 0.1 * new)
        return {"critic_loss": critic_loss, "generator_loss": generator_loss}

    usual = {"x": points(33)[0], "batch_size": 10, "epochs": 2, "validation": points(20, 1)[0]}
    callbacks = [
        ad.ReduceLROnPlateau("val_critic_loss", 0.5, 2, min_delta=9),
        ad.EarlyStopping("critic_loss", patience=99),
    ]
    history = generator.fit(step=step, callbacks=callbacks, **usual | options)
    return [*generator.weights, *critic.weights, *slow.weights, offset], history


def pairs(device, **options):
    """Distances between all rows, a covariance, a softmax over the batch, and rows in reverse."""
    model = network((4, 8, 3), 0, device)
    trainer = ad.Trainer(model, ad.SGD(0.05, global_clipnorm=1))

    def step(x, y, sample_weight):
        z = model(x)
        distances = ((z[:, None] - z[None]) ** 2).sum(-1)
        near = ops.where(y["label"][:, None] == y["label"][None], distances, ops.relu(1 - distances)).mean()
        centred = z - z.mean(0)
        covariance = ((centred.T @ centred / len(z)) ** 2).sum()
        attended = (ops.softmax(z[:, 0], 0) * sample_weight * ops.where(y["is_kept"], z[::-1, 1], 0)).sum()
        trainer.minimize(loss := near + 0.1 * covariance + attended + 0.1 * z.max())
        return {"loss": loss, "first": z[0, 0]}

    x, labels = points(60)
    y = {"label": labels, "is_kept": x[:, 3] > 0}
    usual = {"batch_size": 13, "epochs": 2, "sample_weight": np.linspace(-0.5, 2, 60), "validation": 0.2}
    return model.weights, model.fit(x, y, step=step, **usual | options)


def words(device, **options):
    """Masks, a sparse table and a recurrent layer, whose steps then become rows."""
    table = ad.Embedding(12, 4, mask_zero=True, sparse_updates=True)
    layers = [ad.Input((None,)), table, ad.GRU(4, dropout=0.2, return_sequences=True)]
    model = ad.Sequential(layers, seed=ad.rank(), device=device)
    head = network((4, 4, 1), 1, device)
    trainer = ad.Trainer([model, head], SGD)

    def step(x, y):
        outputs = head(model(x, training=True).reshape(-1, 4)).reshape(y.shape)
        trainer.minimize(loss := ((outputs - y) ** 2).mean())
        return {"loss": loss}

    x = np.random.default_rng(2).integers(0, 12, (21, 3), np.uint8)
    return model.weights + head.weights, model.fit(x, x % 2, 7, 2, step=step, **options)


def stored_rows(device, **options):
    """Each rank reads only its own rows of shards, and some have none in the last batch."""
    model = classifier(ad.rank(), device)
    trainer = ad.Trainer(model, ad.SGD(0.05, gradient_accumulation_steps=3, use_ema=True, ema_momentum=0.5))

    def step(x, y, sample_weight):
        chosen = (model(x, training=True) * ops.one_hot(y, 3)).sum(-1)
        trainer.minimize(loss := -(sample_weight * ops.log(chosen)).mean())
        return {"loss": loss}

    usual = {"validation": "shards", "callbacks": [ad.ReduceLROnPlateau(patience=0, min_delta=9)]}
    return model.weights, model.fit("shards", None, 100, 3, step=step, **usual | options)


FITS = {fit.__name__: fit for fit in (gan, pairs, words, stored_rows)}


def outcome(fit, device="cpu", **options):
    weights, history = fit(device, verbose=False, **options)
    return [weight.numpy() for weight in weights], dict(history)
