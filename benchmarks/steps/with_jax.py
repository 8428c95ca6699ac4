"""The steps in JAX, each as one function under `jit` that is donated its state.

A network's weights are also tried as one flat vector, since a call takes longer for each array in its state.
Burgers' derivatives are tried in forward and in reverse mode.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from adamas.bench.workloads import Array
from benchmarks.steps import workloads as w

BETA_1, BETA_2 = 0.9, 0.999
LAYOUTS = {"separate weights": lambda tree: (tree, lambda same: same), "flat weights": ravel_pytree}

jax.config.update(
    "jax_cpu_enable_async_dispatch", False
)  # The loss is read at once, so a thread only delays it.
jax.config.update("jax_default_matmul_precision", "float32")


def _forward(weights, x, activation):
    for kernel, bias in zip(weights[:-2:2], weights[1::2], strict=False):
        x = activation(x @ kernel + bias)
    return x @ weights[-2] + weights[-1]


def _with_moments(weights):
    return weights, jax.tree.map(jnp.zeros_like, weights), jax.tree.map(jnp.zeros_like, weights)


def _adam(state, gradients, count):
    weights, means, squares = state
    rate = w.LEARNING_RATE * jnp.sqrt(1 - BETA_2**count) / (1 - BETA_1**count)
    means = jax.tree.map(lambda m, g: m + (1 - BETA_1) * (g - m), means, gradients)
    squares = jax.tree.map(lambda v, g: v + (1 - BETA_2) * (g * g - v), squares, gradients)
    weights = jax.tree.map(lambda x, m, v: x - rate * m / (jnp.sqrt(v) + w.EPSILON), weights, means, squares)
    return weights, means, squares


def _as_step(update: Callable, state: object, device: str) -> w.Step:
    platform, _, number = device.partition(":")
    place = jax.devices(platform)[int(number or 0)]
    state = jax.tree.map(lambda x: jax.device_put(jnp.array(x), place), (state, jnp.float32(1)))

    @partial(jax.jit, donate_argnums=0)
    def counted(state_and_count, *batch):
        state, loss = update(*state_and_count, *batch)
        return (state, state_and_count[1] + 1), loss

    def step(*batch: Array) -> float:
        nonlocal state
        state, loss = counted(state, *batch)
        return float(loss)

    return step


def sac_update(networks: list[list[Array]], device: str) -> Iterator[tuple[str, w.Step]]:
    for name, layout in LAYOUTS.items():
        yield name, _sac_update(*layout(networks[0]), *layout(networks[1:]), device)


def _sac_update(first_actor, as_actor, first_critics, as_critics, device: str) -> w.Step:
    def act(actor, state, noise):
        mean, log_std = jnp.split(_forward(as_actor(actor), state, jax.nn.relu), 2, axis=1)
        log_std = jnp.clip(log_std, *w.LOG_STD_RANGE)
        action = jnp.tanh(mean + jnp.exp(log_std) * noise)
        density = -0.5 * noise**2 - log_std - w.LOG_SQRT_TWO_PI
        return w.MAX_TORQUE * action, density - jnp.log(w.MAX_TORQUE * (1 - action**2) + 1e-6)

    def values(critics, state, action):
        return [
            _forward(weights, jnp.hstack([state, action]), jax.nn.relu) for weights in as_critics(critics)
        ]

    def update(learned, count, state, action, reward, next_state, noise, next_noise):
        actor, critics, log_alpha, targets = learned
        alpha = jnp.exp(log_alpha[0])
        next_action, log_p = act(actor[0], next_state, next_noise)
        goal = reward + w.DISCOUNT * (jnp.minimum(*values(targets, next_state, next_action)) - alpha * log_p)

        def critic_loss(weights):
            return sum(((value - goal) ** 2).mean() for value in values(weights, state, action))

        first, gradients = jax.value_and_grad(critic_loss)(critics[0])
        critics = _adam(critics, gradients, count)

        def actor_loss(weights):
            action, log_p = act(weights, state, noise)
            return (alpha * log_p - jnp.minimum(*values(critics[0], state, action))).mean(), log_p

        (second, log_p), gradients = jax.value_and_grad(actor_loss, has_aux=True)(actor[0])
        log_alpha = _adam(log_alpha, -(log_p.mean() + w.TARGET_ENTROPY), count)
        targets = jax.tree.map(lambda slow, fast: slow + w.TARGET_RATE * (fast - slow), targets, critics[0])
        return (_adam(actor, gradients, count), critics, log_alpha, targets), first + second

    trained = map(_with_moments, (first_actor, first_critics, jnp.float32(0)))
    return _as_step(update, (*trained, first_critics), device)


def _in_forward_mode(u: Callable, points):
    """Return u, u_x, u_t and u_xx at each point."""
    along_x, along_t = (jnp.broadcast_to(direction, points.shape) for direction in jnp.eye(2))
    (value, u_x), (_, u_xx) = jax.jvp(lambda p: jax.jvp(u, (p,), (along_x,)), (points,), (along_x,))
    return value, u_x, jax.jvp(u, (points,), (along_t,))[1], u_xx


def _in_reverse_mode(u: Callable, points):
    first = jax.grad(lambda p: u(p).sum())
    return u(points), *first(points).T, jax.grad(lambda p: first(p)[:, 0].sum())(points)[:, 0]


def pinn(networks: list[list[Array]], device: str) -> Iterator[tuple[str, w.Step]]:
    modes = {"forward mode": _in_forward_mode, "reverse mode": _in_reverse_mode}
    for mode, name in product(modes, LAYOUTS):
        yield f"{mode}, {name}", _pinn(*LAYOUTS[name](networks[0]), modes[mode], device)


def _pinn(first_weights, as_network, derivatives: Callable, device: str) -> w.Step:
    def loss_of(weights, inside, edge, known):
        network = partial(_forward, as_network(weights), activation=jnp.tanh)
        u, u_x, u_t, u_xx = derivatives(lambda points: network(points)[:, 0], inside)
        return ((u_t + u * u_x - w.VISCOSITY * u_xx) ** 2).mean() + ((network(edge) - known) ** 2).mean()

    def update(learned, count, *batch):
        loss, gradients = jax.value_and_grad(loss_of)(learned[0], *batch)
        return _adam(learned, gradients, count), loss

    return _as_step(update, _with_moments(first_weights), device)
