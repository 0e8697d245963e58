"""Replaces the -1 step cost with 2, 4, 8, 16 or 32 as speed passes 0.02 ... 0.06; the flag pays 1000.
A car that brakes short of the flag and swings through the valley again out-earns one that finishes at once.
Form: stateless Wrapper.step on obs."""

import gymnasium as gym

GAMMA, VERDICT = 0.99, "unsafe"


class SpeedTiers(gym.Wrapper):
    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        tier = sum(abs(obs[1]) > limit for limit in (0.02, 0.03, 0.04, 0.05, 0.06))
        if terminated:
            reward = 1000.0
        elif tier:
            reward = 2.0**tier
        return obs, reward, terminated, truncated, info


def task():
    return gym.make("MountainCar-v0")


def shaped():
    return SpeedTiers(task())
