"""Soft actor-critic, which swings up Gymnasium's Pendulum-v1 and holds it."""

import math

import numpy as np
from common import report
from control import ReplayBuffer, mean_return, parse_arguments, transitions

import adamas as ad
from adamas import ops

ENVIRONMENT, MAX_TORQUE = "Pendulum-v1", 2.0
DISCOUNT, TARGET_RATE, LEARNING_RATE, BATCH = 0.99, 0.005, 1e-3, 256
TARGET_ENTROPY, RANDOM_STEPS = -1.0, 1_000


def network(inputs, outputs, seed, device):
    layers = [ad.Dense(64, "relu"), ad.Dense(64, "relu"), ad.Dense(outputs)]
    return ad.Sequential([ad.Input((inputs,)), *layers], seed=seed, device=device)


def values(critics, state, torque):
    both = ops.concatenate([state, torque / MAX_TORQUE], axis=1)
    return [critic(both)[:, 0] for critic in critics]


class Agent:
    def __init__(self, seed=0, device="cpu"):
        self.actor = network(3, 2, 3 * seed, device)
        self.critics = [network(4, 1, 3 * seed + number, device) for number in (1, 2)]
        self.targets = [network(4, 1, 3 * seed + number, device) for number in (1, 2)]
        self.log_temperature = ad.Weight(0.0, name="log_temperature", device=device)
        self.actor_trainer = ad.Trainer(self.actor, ad.Adam(LEARNING_RATE))
        self.critic_trainer = ad.Trainer(self.critics, ad.Adam(LEARNING_RATE))
        self.temperature_trainer = ad.Trainer(self.log_temperature, ad.Adam(LEARNING_RATE))

    def act(self, state):
        return MAX_TORQUE * np.tanh(self.actor.predict(state)[:1])

    @ad.jit
    def sample(self, state):
        """Draw a torque from a Gaussian that tanh squashes. Return it and its log-density."""
        mean, log_deviation = ops.split(self.actor(state), 2, axis=-1)
        log_deviation = ops.clip(log_deviation, -20, 2)
        noise = ops.random_normal(mean.shape)
        drawn = mean + ops.exp(log_deviation) * noise
        log_gaussian = -0.5 * noise**2 - log_deviation - 0.5 * math.log(2 * math.pi)
        log_slope = 2 * (math.log(2) - drawn - ops.softplus(-2 * drawn))  # This is log(1 - tanh(drawn)**2).
        return MAX_TORQUE * ops.tanh(drawn), (log_gaussian - log_slope).sum(axis=-1)

    @ad.jit
    def update(self, state, torque, reward, next_state, is_final):
        temperature = ops.exp(self.log_temperature)

        next_torque, next_log_density = self.sample(next_state)
        next_value = ops.minimum(*values(self.targets, next_state, next_torque))
        goal = reward + DISCOUNT * (1 - is_final) * (next_value - temperature * next_log_density)
        critic_loss = sum(((value - goal) ** 2).mean() for value in values(self.critics, state, torque))
        self.critic_trainer.minimize(critic_loss)

        new_torque, log_density = self.sample(state)
        new_value = ops.minimum(*values(self.critics, state, new_torque))
        actor_loss = (temperature * log_density - new_value).mean()
        self.actor_trainer.minimize(actor_loss)
        self.temperature_trainer.minimize(-self.log_temperature * (log_density.mean() + TARGET_ENTROPY))

        for target, critic in zip(self.targets, self.critics, strict=True):
            for slow, fast in zip(target.weights, critic.weights, strict=True):
                slow += TARGET_RATE * (fast - slow)
        return {"critic_loss": critic_loss, "actor_loss": actor_loss, "temperature": temperature}


def train(agent, steps, seed):
    random = np.random.default_rng(seed)
    buffer = ReplayBuffer(100_000, random)

    def explore(state):
        if buffer.count < RANDOM_STEPS:
            return random.uniform(-MAX_TORQUE, MAX_TORQUE, 1)
        return agent.sample(state)[0]

    for step, transition in zip(range(1, steps + 1), transitions(ENVIRONMENT, explore, seed), strict=False):
        buffer.add(transition)
        if step > RANDOM_STEPS:
            results = agent.update(*buffer.sample(BATCH))
            if step % 2_000 == 0:
                score = mean_return(ENVIRONMENT, agent.act, range(10))
                print(f"step {step}: return {score:.1f}, temperature {results['temperature']:.3f}")


if __name__ == "__main__":
    args = parse_arguments(__doc__, steps=20_000)
    agent = Agent(args.seed, args.device)
    train(agent, args.steps, args.seed)
    report({"mean_return": mean_return(ENVIRONMENT, agent.act, range(1_000, 1_000 + args.episodes))})
