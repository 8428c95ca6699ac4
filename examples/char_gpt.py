"""Training a small GPT on the characters of a book, by nanoGPT's CPU recipe, and writing text with it."""

import numpy as np
from common import parse_arguments, report

import adamas as ad
from adamas import ops

BLOCKS, HEADS, WIDTH, CONTEXT = 4, 4, 128, 64
BATCH, STEPS, WARM_UP = 12, 2000, 100
RATE, DEVIATION = 1e-3, 0.02


def normal(deviation):
    return lambda shape, random: random.normal(0, deviation, shape)


def normalized(x):
    return ad.LayerNormalization(epsilon=1e-5, center=False)(x)


class TiedEmbedding(ad.Layer):
    """Turns characters into vectors, and with the same table, vectors into the logits of characters."""

    def __init__(self, characters):
        super().__init__()
        self.characters = characters

    def build(self, x, scope):
        table = scope.weight("embeddings", (self.characters, WIDTH), normal(DEVIATION))
        return ops.take(table, x, axis=0) if x.ndim == 2 else x @ table.T


def build(characters, seed=0, device="auto"):
    options = {"use_bias": False, "kernel_initializer": normal(DEVIATION)}
    codes, embedding = ad.Input((None,)), TiedEmbedding(characters)
    x = embedding(codes)
    x += ad.PositionEmbedding(CONTEXT, normal(DEVIATION))(x)
    for n in range(BLOCKS):
        h = normalized(x)
        x += ad.MultiHeadAttention(HEADS, WIDTH // HEADS, **options)(h, h, use_causal_mask=True)
        h = ad.Dense(4 * WIDTH, "gelu", **options)(normalized(x))
        x += ad.Dense(WIDTH, name=f"projection_{n}", **options)(h)
    model = ad.Model(codes, embedding(normalized(x)), seed=seed, device=device)
    for weight in model.weights:  # What adds to the residual stream starts smaller, as in GPT-2.
        if "output_kernel" in weight.name or "projection" in weight.name:
            weight.assign(weight.numpy() / np.sqrt(2 * BLOCKS))
    return model


def optimizer(steps=STEPS):
    decay_steps = max(steps - WARM_UP, 1)
    rate = ad.CosineDecay(RATE / (WARM_UP + 1), decay_steps, 0.1, warmup_target=RATE, warmup_steps=WARM_UP)
    return ad.AdamW(
        rate,
        beta_2=0.99,
        epsilon=1e-8,
        weight_decay=0.1,
        exclude_from_weight_decay=["gamma"],
        global_clipnorm=1,
    )


def windows(codes, starts):
    """Return the passages that begin at these places, and the character that follows each of theirs."""
    passages = codes[starts[:, None] + np.arange(CONTEXT + 1)]
    return passages[:, :-1], passages[:, 1:]


def write(model, prompt, count, random, temperature=0.8):
    """Continue a prompt. When the context is full, start again from its last half."""
    codes, state, start, done = list(prompt), None, 0, 0
    while len(codes) < len(prompt) + count:
        if done - start == CONTEXT:
            state, start = None, done - CONTEXT // 2
            done = start
        logits, state = model.step(codes[done], state)
        done += 1
        if done == len(codes):
            codes.append(np.argmax(logits / temperature + random.gumbel(size=len(logits))))
    return codes


if __name__ == "__main__":
    args = parse_arguments(__doc__, "a plain text file, such as Tiny Shakespeare", epochs=1)
    alphabet, book = np.unique(list(args.data.read_text(encoding="utf-8")), return_inverse=True)
    training, held_out = np.split(book.astype(np.int32), [int(0.9 * len(book))])
    random, model = np.random.default_rng(args.seed), build(len(alphabet), args.seed, args.device)

    x, y = windows(training, random.integers(len(training) - CONTEXT, size=args.rows or STEPS * BATCH))
    steps = args.epochs * len(x) // BATCH
    model.fit(x, y, BATCH, args.epochs, loss="cross_entropy", optimizer=optimizer(steps), shuffle=False)

    print("".join(alphabet[write(model, held_out[:1], 500, random)]))
    scores = model.evaluate(*windows(held_out, np.arange(0, len(held_out) - CONTEXT, CONTEXT)))
    report({"val_loss": scores["loss"]})
