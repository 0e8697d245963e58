"""Shows the agent its last action, its last reward and the phase."""

from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from rewardsmith.adapters.phases import STEPS_LEFT, WITHHELD


class AddHistory(gym.Wrapper, gym.utils.RecordConstructorArgs):
    def __init__(self, env: gym.Env, reward: bool = True) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, reward=reward)
        gym.Wrapper.__init__(self, env)
        self._reward = reward
        def enc(space):
            if isinstance(space, gym.spaces.Discrete):
                return np.eye(space.n).__getitem__
            return lambda x: x
        self._o, self._a = enc(env.observation_space), enc(env.action_space)
        self._n = gym.spaces.flatdim(env.action_space)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (gym.spaces.flatdim(env.observation_space) + self._n + 2,))

    def reset(self, *, seed=None, options=None):
        obs, info = self.env.reset(seed=seed, options=options)
        return np.concatenate((self._o(obs), np.zeros(self._n), (0, info.get(STEPS_LEFT, 0) > 0)), dtype=np.float32), info

    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        seen = (reward + info.get(WITHHELD, 0.0)) * self._reward
        return np.concatenate((self._o(obs), self._a(action), (seen, info.get(STEPS_LEFT, 0) > 0)), dtype=np.float32), reward, terminated, truncated, info
