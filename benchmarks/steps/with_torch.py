"""The steps in PyTorch, with fused Adam and `foreach` averaging, on one thread and on all of them."""

from collections.abc import Callable, Iterator
from itertools import chain, count

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import (
    cross_entropy,
    embedding,
    gelu,
    layer_norm,
    linear,
    mse_loss,
    scaled_dot_product_attention,
)

from adamas.bench.machine import logical_cores
from adamas.bench.workloads import Array
from benchmarks.steps import transformers as t, workloads as w


def _weights(arrays: list[Array], device: str) -> list[Tensor]:
    return [torch.tensor(array.T.copy(), device=device, requires_grad=True) for array in arrays]


def _forward(weights: list[Tensor], x: Tensor, activation: Callable[[Tensor], Tensor]) -> Tensor:
    for kernel, bias in zip(weights[:-2:2], weights[1::2], strict=False):
        x = activation(linear(x, kernel, bias))
    return linear(x, *weights[-2:])


def _epsilon(step: int, beta_2: float = 0.999) -> float:
    """Return the epsilon that matches Adamas's, which is added before the bias correction, as in Keras."""
    return w.EPSILON / (1 - beta_2 ** (step + 1)) ** 0.5


def _minimizer(weights: list[Tensor]) -> Callable[[Tensor], None]:
    optimizer, steps = torch.optim.Adam(weights, w.LEARNING_RATE, fused=True), count()

    def minimize(loss: Tensor) -> None:
        optimizer.param_groups[0]["eps"] = _epsilon(next(steps))
        optimizer.zero_grad()
        loss.backward(inputs=weights)  # This spares it the gradients of other networks' weights.
        optimizer.step()

    return minimize


def _at_each_thread_count(
    make: Callable[[], Callable[..., Tensor]], device: str
) -> Iterator[tuple[str, w.Step]]:
    torch.set_flush_denormal(True)
    for threads in sorted({1, logical_cores() if device == "cpu" else 1}):
        torch.set_num_threads(threads)
        update = make()
        yield (
            f"{threads} thread{'s' * (threads > 1)}",
            lambda *batch, update=update: update(*(torch.from_numpy(x).to(device) for x in batch)).item(),
        )


def sac_update(
    networks: list[list[Array]], device: str, wrap: Callable = lambda function: function
) -> Iterator[tuple[str, w.Step]]:
    def make() -> Callable[..., Tensor]:
        actor, *critics = (_weights(arrays, device) for arrays in networks)
        targets = [[weight.detach().clone() for weight in critic] for critic in critics]
        fast, slow = ([*first, *second] for first, second in (critics, targets))
        log_alpha = torch.zeros((), device=device, requires_grad=True)
        train_actor, train_critics, train_alpha = map(_minimizer, (actor, fast, [log_alpha]))

        def act(state, noise):
            mean, log_std = _forward(actor, state, torch.relu_).chunk(2, dim=1)
            log_std = log_std.clamp(*w.LOG_STD_RANGE)
            action = torch.tanh(mean + log_std.exp() * noise)
            density = -0.5 * noise**2 - log_std - w.LOG_SQRT_TWO_PI
            return w.MAX_TORQUE * action, density - torch.log(w.MAX_TORQUE * (1 - action**2) + 1e-6)

        def values(models, state, action):
            both = torch.cat([state, action], dim=1)
            return [_forward(weights, both, torch.relu_) for weights in models]

        @wrap
        def critic_loss(state, action, reward, next_state, noise, alpha):
            with torch.no_grad():
                next_action, log_p = act(next_state, noise)
                future = torch.minimum(*values(targets, next_state, next_action)) - alpha * log_p
                goal = reward + w.DISCOUNT * future
            first, second = values(critics, state, action)
            return mse_loss(first, goal) + mse_loss(second, goal)

        @wrap
        def actor_loss(state, noise, alpha):
            action, log_p = act(state, noise)
            return (alpha * log_p - torch.minimum(*values(critics, state, action))).mean(), log_p.detach()

        def update(state, action, reward, next_state, noise, next_noise):
            alpha = log_alpha.detach().exp()
            train_critics(first := critic_loss(state, action, reward, next_state, next_noise, alpha))
            second, log_p = actor_loss(state, noise, alpha)
            train_actor(second)
            train_alpha(-log_alpha * (log_p.mean() + w.TARGET_ENTROPY))
            with torch.no_grad():
                torch._foreach_lerp_(slow, fast, w.TARGET_RATE)
                return first + second

        return update

    return _at_each_thread_count(make, device)


def pinn(networks: list[list[Array]], device: str) -> Iterator[tuple[str, w.Step]]:
    def make() -> Callable[..., Tensor]:
        weights = _weights(networks[0], device)
        train = _minimizer(weights)

        def update(inside, edge, known):
            u = _forward(weights, inside.requires_grad_(), torch.tanh_)[:, 0]
            u_x, u_t = torch.autograd.grad(u.sum(), inside, create_graph=True)[0].unbind(1)
            u_xx = torch.autograd.grad(u_x.sum(), inside, create_graph=True)[0][:, 0]
            residual = u_t + u * u_x - w.VISCOSITY * u_xx
            train(loss := residual.square().mean() + mse_loss(_forward(weights, edge, torch.tanh_), known))
            return loss

        return update

    return _at_each_thread_count(make, device)


def _block_weights(arrays: list[Array], device: str) -> list[Tensor]:
    """Return a block's weights, with one projection for the queries, the keys and the values."""
    width = len(arrays[0])
    kernel = np.hstack([each.reshape(width, -1) for each in arrays[2:8:2]])
    bias = np.concatenate(arrays[3:8:2], axis=None)
    return _weights([*arrays[:2], kernel, bias, arrays[8].reshape(-1, width), *arrays[9:]], device)


def _normed(x: Tensor, weights: list[Tensor]) -> Tensor:
    return layer_norm(x, x.shape[-1:], *weights, t.NORM_EPSILON)


def _blocks(x: Tensor, blocks: list[list[Tensor]], heads: int, *, is_causal: bool) -> Tensor:
    for weights in blocks:
        projected = linear(_normed(x, weights[:2]), *weights[2:4]).unflatten(2, (3, heads, -1))
        by_head = (each.transpose(1, 2) for each in projected.unbind(2))
        attended = scaled_dot_product_attention(*by_head, is_causal=is_causal)
        x = x + linear(attended.transpose(1, 2).flatten(2), *weights[4:6])
        x = x + _forward(weights[8:], _normed(x, weights[6:8]), gelu)
    return x


def char_gpt(
    networks: list[list[Array]], device: str, wrap: Callable = lambda function: function
) -> Iterator[tuple[str, w.Step]]:
    def make() -> Callable[..., Tensor]:
        table, positions = (torch.tensor(array, device=device, requires_grad=True) for array in networks[0])
        blocks, head = (
            [_block_weights(each, device) for each in networks[1:-1]],
            _weights(networks[-1], device),
        )
        weights, heads, steps = [table, positions, *chain(*blocks), *head], networks[1][2].shape[1], count()
        optimizer = torch.optim.AdamW(weights, 0, (0.9, t.BETA_2), w.EPSILON, t.WEIGHT_DECAY, fused=True)

        @wrap
        def loss_of(codes, following):
            x = _blocks(embedding(codes, table) + positions, blocks, heads, is_causal=True)
            return cross_entropy(linear(_normed(x, head[:2]), *head[2:]).flatten(0, 1), following.flatten())

        def update(codes, following):
            step = next(steps)
            optimizer.param_groups[0].update(lr=t.gpt_learning_rate(step), eps=_epsilon(step, t.BETA_2))
            optimizer.zero_grad()
            (loss := loss_of(codes, following)).backward()
            optimizer.step()
            return loss

        return update

    return _at_each_thread_count(make, device)


def set_transformer(
    networks: list[list[Array]], device: str, wrap: Callable = lambda function: function
) -> Iterator[tuple[str, w.Step]]:
    def make() -> Callable[..., Tensor]:
        blocks, head = (
            [_block_weights(each, device) for each in networks[1:-1]],
            _weights(networks[-1], device),
        )
        train, heads = _minimizer([*chain(*blocks), *head]), networks[1][2].shape[1]

        @wrap
        def loss_of(sets, labels):
            return cross_entropy(linear(_blocks(sets, blocks, heads, is_causal=False).mean(1), *head), labels)

        def update(sets, labels):
            train(loss := loss_of(sets, labels))
            return loss

        return update

    return _at_each_thread_count(make, device)
