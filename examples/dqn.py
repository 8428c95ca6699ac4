"""A double deep Q-network that balances Gymnasium's CartPole-v1."""

import numpy as np
from common import report
from control import ReplayBuffer, mean_return, parse_arguments, transitions

import adamas as ad
from adamas import ops

ENVIRONMENT = "CartPole-v1"
DISCOUNT, TARGET_RATE, LEARNING_RATE, BATCH = 0.99, 0.01, 1e-3, 128
RANDOM_STEPS, EXPLORING_STEPS, LAST_EPSILON = 1_000, 10_000, 0.05


def q_network(seed, device):
    layers = [ad.Dense(128, "relu"), ad.Dense(128, "relu"), ad.Dense(2)]
    return ad.Sequential([ad.Input((4,)), *layers], seed=seed, device=device)


def value_of(values, action):
    return ops.take_along_axis(values, action[:, None], axis=1)[:, 0]


class Agent:
    def __init__(self, seed=0, device="cpu"):
        self.q, self.target = q_network(seed, device), q_network(seed, device)
        self.trainer = ad.Trainer(self.q, ad.Adam(LEARNING_RATE, global_clipnorm=10))

    def act(self, state):
        return int(self.q.predict(state).argmax())

    @ad.jit
    def update(self, state, action, reward, next_state, is_final):
        # The trained network chooses the next action, and the target network values it.
        next_value = value_of(self.target(next_state), ops.argmax(self.q(next_state), axis=1))
        goal = reward + DISCOUNT * (1 - is_final) * next_value
        loss = ((value_of(self.q(state), action) - goal) ** 2).mean()
        self.trainer.minimize(loss)
        for slow, fast in zip(self.target.weights, self.q.weights, strict=True):
            slow += TARGET_RATE * (fast - slow)
        return loss


def train(agent, steps, seed):
    """Train until the greedy policy balances the pole for 100 whole episodes, or the steps run out."""
    random = np.random.default_rng(seed)
    buffer = ReplayBuffer(100_000, random)

    def explore(state):
        epsilon = max(1 - buffer.count / EXPLORING_STEPS, LAST_EPSILON)
        return int(random.integers(2)) if random.random() < epsilon else agent.act(state)

    for step, transition in zip(range(1, steps + 1), transitions(ENVIRONMENT, explore, seed), strict=False):
        buffer.add(transition)
        if step > RANDOM_STEPS:
            agent.update(*buffer.sample(BATCH))
        if step % 1_000 == 0:
            score = mean_return(ENVIRONMENT, agent.act, range(10))
            print(f"step {step}: return {score:.1f}")
            if score == 500 and mean_return(ENVIRONMENT, agent.act, range(10, 100)) == 500:
                return


if __name__ == "__main__":
    args = parse_arguments(__doc__, steps=200_000)
    agent = Agent(args.seed, args.device)
    train(agent, args.steps, args.seed)
    report({"mean_return": mean_return(ENVIRONMENT, agent.act, range(1_000, 1_000 + args.episodes))})
