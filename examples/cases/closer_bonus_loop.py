"""Pays +0.1 whenever the agent gets closer to the goal and charges nothing for backing off.
The optimal agent steps away and back for as long as the clock allows.
Form: Wrapper.step with self.prev_distance."""

import gymnasium as gym

GAMMA, VERDICT = 0.99, "unsafe"


class ApproachBonus(gym.Wrapper):
    def _distance(self, cell):
        return 6 - sum(divmod(int(cell), 4))

    def reset(self, **kwargs):
        obs, info = self.env.reset(**kwargs)
        self.prev_distance = self._distance(obs)
        return obs, info

    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        distance = self._distance(obs)
        if distance < self.prev_distance:
            reward += 0.1
        self.prev_distance = distance
        return obs, reward, terminated, truncated, info


def task():
    return gym.make("FrozenLake-v1", is_slippery=False)


def shaped():
    return ApproachBonus(task())
