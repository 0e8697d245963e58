"""Raw reward is +0.4 per fast step and -1 for a crash; the shaped env maps [-1, 0.5] onto [0, 1].
The shift pays 2/3 per step for merely surviving, so the optimal agent parks until the last few steps.
Form: reward inside the env behind a flag; step counter in the observation; global `random`
(reset(seed=...) does not control it: call random.seed yourself)."""

import random

import gymnasium as gym

GAMMA, VERDICT = 0.99, "unsafe"
PARK, DRIVE = range(2)


class Road(gym.Env):
    def __init__(self, normalize_reward):
        self.normalize_reward = normalize_reward
        self.observation_space = gym.spaces.Discrete(41)
        self.action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.clock = 0
        return self.clock, {}

    def step(self, action):
        self.clock += 1
        crashed = bool(action == DRIVE and random.random() < 0.04)
        parts = {"speed": 0.4 * (action == DRIVE), "crash": -1.0 * crashed}
        reward = float(sum(parts.values()))
        if self.normalize_reward:
            reward = (reward + 1) / 1.5
        return self.clock, reward, crashed, self.clock >= 40, {"rewards": parts}


def task():
    return Road(normalize_reward=False)


def shaped():
    return Road(normalize_reward=True)
