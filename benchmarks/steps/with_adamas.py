"""The steps in Adamas: functions under `jit`, and a trainer's `step` for the transformers."""

from collections.abc import Iterator

import adamas as ad
from adamas import ops
from adamas.bench.workloads import Array
from benchmarks.steps import transformers as t, workloads as w


def _model(weights: list[Array], activation: str, device: str) -> ad.Model:
    *hidden, last = (len(bias) for bias in weights[1::2])
    layers = [
        ad.Input(weights[0].shape[:1]),
        *(ad.Dense(units, activation) for units in hidden),
        ad.Dense(last),
    ]
    model = ad.Sequential(layers, device=device)
    model.set_weights(weights)
    return model


def _trainer(weights: object) -> ad.Trainer:
    return ad.Trainer(weights, ad.Adam(w.LEARNING_RATE, epsilon=w.EPSILON))


def sac_update(networks: list[list[Array]], device: str) -> Iterator[tuple[str, w.Step]]:
    actor, *critics = (_model(weights, "relu", device) for weights in networks)
    targets = [_model(weights, "relu", device) for weights in networks[1:]]
    log_alpha = ad.Weight(0.0, device=device)
    actor_trainer, critic_trainer, alpha_trainer = map(_trainer, (actor, critics, log_alpha))

    def act(state, noise):
        output = actor(state)
        log_std = ops.clip(output[:, 1:], *w.LOG_STD_RANGE)
        action = ops.tanh(output[:, :1] + ops.exp(log_std) * noise)
        density = -0.5 * noise**2 - log_std - w.LOG_SQRT_TWO_PI
        return w.MAX_TORQUE * action, density - ops.log(w.MAX_TORQUE * (1 - action**2) + 1e-6)

    def values(models, state, action):
        return [model(ops.concatenate([state, action], axis=1)) for model in models]

    @ad.jit
    def update(state, action, reward, next_state, noise, next_noise):
        alpha = ops.exp(log_alpha)
        next_action, log_p = act(next_state, next_noise)
        goal = reward + w.DISCOUNT * (ops.minimum(*values(targets, next_state, next_action)) - alpha * log_p)
        critic_loss = sum(((value - goal) ** 2).mean() for value in values(critics, state, action))
        critic_trainer.minimize(critic_loss)
        action, log_p = act(state, noise)
        actor_loss = (alpha * log_p - ops.minimum(*values(critics, state, action))).mean()
        actor_trainer.minimize(actor_loss)
        alpha_trainer.minimize(-(log_alpha * (log_p + w.TARGET_ENTROPY)).mean())
        for target, critic in zip(targets, critics, strict=True):
            for slow, fast in zip(target.weights, critic.weights, strict=True):
                slow.assign(slow + w.TARGET_RATE * (fast - slow))
        return critic_loss + actor_loss

    yield "", lambda *batch: float(update(*batch))


def pinn(networks: list[list[Array]], device: str) -> Iterator[tuple[str, w.Step]]:
    model = _model(networks[0], "tanh", device)
    trainer = _trainer(model)
    first = ad.grad(lambda points: model(points).sum())
    second = ad.grad(lambda points: first(points)[:, 0].sum())

    @ad.jit
    def update(inside, edge, known):
        u, du, u_xx = model(inside)[:, 0], first(inside), second(inside)[:, 0]
        residual = du[:, 1] + u * du[:, 0] - w.VISCOSITY * u_xx
        loss = (residual**2).mean() + ((model(edge) - known) ** 2).mean()
        trainer.minimize(loss)
        return loss

    yield "", lambda *batch: float(update(*batch))


def _blocks(x, blocks: list[list[Array]], *, is_causal: bool):
    for weights in blocks:
        width, heads, depth = weights[2].shape
        normed = ad.LayerNormalization(epsilon=t.NORM_EPSILON)(x)
        x = x + ad.MultiHeadAttention(heads, depth)(normed, normed, use_causal_mask=is_causal)
        normed = ad.LayerNormalization(epsilon=t.NORM_EPSILON)(x)
        x = x + ad.Dense(width)(ad.Dense(t.MLP_RATIO * width, "gelu")(normed))
    return x


def _classifier_step(model: ad.Model, networks: list[list[Array]], optimizer: ad.Adam | ad.AdamW) -> w.Step:
    model.set_weights([array for arrays in networks for array in arrays])
    return model.trainer(loss="cross_entropy", optimizer=optimizer).step


def char_gpt(networks: list[list[Array]], device: str) -> Iterator[tuple[str, w.Step]]:
    (characters, width), (length, _) = (table.shape for table in networks[0])
    codes = ad.Input((length,))
    x = ad.Embedding(characters, width)(codes)
    x = _blocks(x + ad.PositionEmbedding(length)(x), networks[1:-1], is_causal=True)
    logits = ad.Dense(characters)(ad.LayerNormalization(epsilon=t.NORM_EPSILON)(x))
    rate = ad.CosineDecay(
        0,
        t.DECAY_STEPS,
        t.LAST_RATE / w.LEARNING_RATE,
        warmup_target=w.LEARNING_RATE,
        warmup_steps=t.WARM_UP_STEPS,
    )
    optimizer = ad.AdamW(rate, weight_decay=t.WEIGHT_DECAY, beta_2=t.BETA_2, epsilon=w.EPSILON)
    yield "", _classifier_step(ad.Model(codes, logits, device=device), networks, optimizer)


def set_transformer(networks: list[list[Array]], device: str) -> Iterator[tuple[str, w.Step]]:
    width, classes = networks[-1][0].shape
    sets = ad.Input((None, width))
    logits = ad.Dense(classes)(ad.GlobalAveragePooling1D()(_blocks(sets, networks[1:-1], is_causal=False)))
    optimizer = ad.Adam(w.LEARNING_RATE, epsilon=w.EPSILON)
    yield "", _classifier_step(ad.Model(sets, logits, device=device), networks, optimizer)
