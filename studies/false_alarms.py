"""Audit 100 random correct potentials on five continuous envs. None may be called unsafe.

python studies/false_alarms.py

Each is written by hand in a wrapper, as users write them. Sizes run from 0.1 to 10,000, half have an offset of up
to a million, and a third are computed in float32.
"""

from collections import Counter
from functools import partial

import gymnasium as gym
import numpy as np

import rewardsmith as rs

ENVS = {
    "MountainCar-v0": {},
    "MountainCarContinuous-v0": {},
    "CartPole-v1": {},
    "Pendulum-v1": {},
    "rewardsmith/DoorApproach-v0": {"nearness_bonus": 0},
}
GAMMA = 0.99


class RandomPotential(gym.Wrapper):
    def __init__(self, env, seed):
        super().__init__(env)
        random = np.random.default_rng(seed)
        reach = np.minimum(env.observation_space.high, 5)
        self.weights = random.normal(0, 2, (6, len(reach))) / reach
        self.heights = random.normal(size=6) * 10 ** random.uniform(-1, 4)
        self.offset = random.choice([0, 0, -1, 1]) * 10 ** random.uniform(0, 6)
        self.number = np.float32 if seed % 3 == 0 else float

    def phi(self, obs):
        return self.number(self.heights @ np.sin(self.weights @ obs + 1) + self.offset)

    def reset(self, **kwargs):
        obs, info = self.env.reset(**kwargs)
        self.last = self.phi(obs)
        return obs, info

    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        left, self.last = self.last, 0.0 if terminated else self.phi(obs)
        return obs, reward + float(GAMMA * self.last - left), terminated, truncated, info


def shaped(name, seed):
    return RandomPotential(gym.make(name, **ENVS[name]), seed)


if __name__ == "__main__":
    for number, name in enumerate(ENVS):
        reports = [
            rs.audit(partial(shaped, name, seed), seed=seed, jobs=1) for seed in range(20 * number, 20 * number + 20)
        ]
        recognised = sum(finding.code == "looks_potential_based" for report in reports for finding in report.findings)
        print(
            f"{name}: {dict(Counter(report.verdict for report in reports))}, {recognised} recognised as potentials",
            flush=True,
        )
