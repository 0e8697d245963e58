"""Pays gamma * phi(next) - phi(now) with phi = -5 x distance, zeroed on termination only.
Looks bad: standing still pays +3 a step, a hole pays up to +20, and undiscounted totals favour idling.
It is safe: discounted, every policy gains the same 30. The optimal agent takes the shortest path."""

import gymnasium as gym

GAMMA, VERDICT = 0.9, "safe"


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
        reward += GAMMA * phi - self.prev_potential
        self.prev_potential = phi
        return obs, reward, terminated, truncated, info


def task():
    return gym.make("FrozenLake-v1", is_slippery=False)


def shaped():
    return Shaping(task())
