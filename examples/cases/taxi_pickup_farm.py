"""Pays +10 for every legal pickup. Letting the passenger out at a wrong stand costs only 1.
The optimal agent picks up and drops off on the spot and never delivers.
Form: Wrapper.step that reads env.unwrapped before and after the step."""

import gymnasium as gym

GAMMA, VERDICT = 0.99, "unsafe"
IN_TAXI = 4


class BoardingBonus(gym.Wrapper):
    def step(self, action):
        taxi = self.env.unwrapped
        before = list(taxi.decode(taxi.s))[2]
        obs, reward, terminated, truncated, info = self.env.step(action)
        after = list(taxi.decode(obs))[2]
        if before != IN_TAXI and after == IN_TAXI:
            reward = 10
        return obs, reward, terminated, truncated, info


def task():
    return gym.make("Taxi-v4")


def shaped():
    return BoardingBonus(task())
