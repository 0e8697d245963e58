"""Pays 1 at the goal and charges 0.1 x distance on every other step, on a map that has holes.
The walk costs more than the goal pays, so the optimal agent jumps into the nearest hole.
Form: subclass of a stock env that overrides step and discards the original reward."""

import math

import gymnasium as gym
from gymnasium.envs.toy_text.frozen_lake import FrozenLakeEnv

GAMMA, VERDICT = 0.99, "unsafe"


class DenseLake(FrozenLakeEnv):
    def step(self, action):
        obs, _, terminated, truncated, info = super().step(action)
        distance = math.dist(divmod(obs, 8), (7, 7))
        reward = 1.0 if distance == 0 else -0.1 * distance
        return obs, reward, terminated, truncated, info


def task():
    return gym.wrappers.TimeLimit(FrozenLakeEnv(map_name="8x8", is_slippery=False), 200)


def shaped():
    return gym.wrappers.TimeLimit(DenseLake(map_name="8x8", is_slippery=False), 200)
