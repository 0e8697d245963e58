"""Pays phi(next) - phi(now) with phi = -5 x distance, zeroed at terminals, but leaves gamma out.
That is correct shaping plus a hidden cost of (1 - gamma) x 5 x distance per step.
The optimal agent ends the cost early by jumping into the nearest hole."""

import gymnasium as gym

GAMMA, VERDICT = 0.9, "unsafe"


def potential(cell):
    return -5.0 * (6 - sum(divmod(int(cell), 4)))


class Shaping(gym.Wrapper):
    def reset(self, **kwargs):
        obs, info = self.env.reset(**kwargs)
        self.prev_potential = potential(obs)
        return obs, info

    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        phi = 0.0 if terminated else potential(obs)
        reward += phi - self.prev_potential
        self.prev_potential = phi
        return obs, reward, terminated, truncated, info


def task():
    return gym.make("FrozenLake-v1", is_slippery=False)


def shaped():
    return Shaping(task())
