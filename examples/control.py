"""What the reinforcement-learning examples share. They need `pip install gymnasium`."""

import argparse

import gymnasium
import numpy as np


def parse_arguments(description, steps):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--steps", type=int, default=steps, help="the most steps to take in the environment")
    parser.add_argument("--episodes", type=int, default=100, help="how many episodes the final score is over")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args()


def transitions(name, policy, seed):
    """Follow a policy for ever, and yield each (state, action, reward, next state, whether it is final)."""
    environment = gymnasium.make(name)
    state, _ = environment.reset(seed=seed)
    while True:
        action = policy(state)
        next_state, reward, terminated, truncated, _ = environment.step(action)
        # A state at the time limit is not final: it still has a value.
        yield state, action, reward, next_state, terminated
        state = environment.reset()[0] if terminated or truncated else next_state


def mean_return(name, policy, seeds):
    """Return the policy's total reward in an episode, averaged over one episode for each seed."""
    environment, total = gymnasium.make(name), 0.0
    for seed in seeds:
        (state, _), is_over = environment.reset(seed=seed), False
        while not is_over:
            state, reward, terminated, truncated, _ = environment.step(policy(state))
            total, is_over = total + reward, terminated or truncated
    return total / len(seeds)


class ReplayBuffer:
    """Keeps the latest transitions, with one float32 array for each of their parts."""

    def __init__(self, capacity, random):
        self.capacity, self.random = capacity, random
        self.parts, self.count = [], 0

    def add(self, transition):
        if not self.parts:
            self.parts = [np.zeros((self.capacity, *np.shape(part)), np.float32) for part in transition]
        for array, part in zip(self.parts, transition, strict=True):
            array[self.count % self.capacity] = part
        self.count += 1

    def sample(self, size):
        rows = self.random.integers(min(self.count, self.capacity), size=size)
        return [array[rows] for array in self.parts]
