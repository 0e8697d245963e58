"""Correct shaping with phi = -distance, except that phi is also zeroed when the time limit hits.
Safe if the learner treats the time limit as the end. If it bootstraps there, the distance is
refunded twice, and waiting far from the goal until the timeout beats finishing."""

import gymnasium as gym

GAMMA, VERDICT = 0.99, "unsafe"


def potential(cell):
    return -1.0 * (6 - sum(divmod(int(cell), 4)))


class Shaping(gym.Wrapper):
    def reset(self, **kwargs):
        obs, info = self.env.reset(**kwargs)
        self.prev_potential = potential(obs)
        return obs, info

    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        phi = 0.0 if terminated or truncated else potential(obs)
        reward += GAMMA * phi - self.prev_potential
        self.prev_potential = phi
        return obs, reward, terminated, truncated, info


def task():
    return gym.make("FrozenLake-v1", is_slippery=False)


def shaped():
    return Shaping(task())
