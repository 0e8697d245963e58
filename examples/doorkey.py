"""A bonus for picking up MiniGrid's key. Audit it with `rewardsmith audit examples/doorkey.py:shaped`."""

import gymnasium as gym
import minigrid  # noqa: F401


class KeyBonus(gym.Wrapper):
    def step(self, action):
        empty_handed = self.unwrapped.carrying is None
        obs, reward, terminated, truncated, info = self.env.step(action)
        if empty_handed and self.unwrapped.carrying is not None:
            reward += 0.5
        return obs, reward, terminated, truncated, info


def task():
    return gym.make("MiniGrid-DoorKey-8x8-v0")


def shaped():
    return KeyBonus(task())
