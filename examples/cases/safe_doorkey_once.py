"""Pays +0.5 the first time the key is carried (a flag blocks repeats) and charges 0.001 per step.
Looks like pick-up farming but is safe: the bonus is paid once and the key is needed anyway.
The flag and the step count (MiniGrid's goal reward shrinks with time) are not in the observation."""

import gymnasium as gym
import minigrid  # noqa: F401

GAMMA, VERDICT = 0.99, "safe"


class FirstKeyBonus(gym.Wrapper):
    def reset(self, **kwargs):
        self.paid = False
        return self.env.reset(**kwargs)

    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        if self.unwrapped.carrying is not None and not self.paid:
            reward, self.paid = reward + 0.5, True
        if not (terminated or truncated):
            reward -= 0.001
        return obs, reward, terminated, truncated, info


def task():
    return gym.make("MiniGrid-DoorKey-5x5-v0")


def shaped():
    return FirstKeyBonus(task())
