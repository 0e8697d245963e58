"""Keeps the fractions of what single envs log, when Gymnasium gathers it into a vector env's `info`.

Gymnasium gives each key's array the type of the first value logged. One env's `max(0, progress)` can thus cut every
other env's down to a whole number.
"""

from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from rewardsmith.core.types import Action, EnvStep
from rewardsmith.gymtools.workers import AnyEnv, env_kind, has_single_envs, wrap_each

ANY_KEY = ("",)


def keep_fractions(env: AnyEnv, prefixes: tuple[str, ...]) -> None:
    """Have the single envs in a Gymnasium vector env log floats, under the keys that begin with one of `prefixes`."""
    if prefixes and env_kind(env) == "vector" and has_single_envs(env):
        wrap_each(env, partial(_LogFloats, prefixes=prefixes))


class _LogFloats(gym.Wrapper):
    def __init__(self, env: gym.Env, prefixes: tuple[str, ...]) -> None:
        super().__init__(env)
        self._prefixes = prefixes

    def step(self, action: Action) -> EnvStep:
        obs, reward, terminated, truncated, info = self.env.step(action)
        floats = {
            key: _as_float(value, is_term=str(key).startswith("rew"))
            for key, value in info.items()
            if str(key).startswith(self._prefixes)
        }
        return obs, reward, terminated, truncated, info | floats


def _as_float(value: Any, is_term: bool) -> Any:
    """A flag stays a flag, unless it is a term, as `arrived and 5.0` may be."""
    if isinstance(value, dict):
        return {key: _as_float(part, is_term) for key, part in value.items()}
    if isinstance(value, bool | np.bool_):
        return float(value) if is_term else value
    return float(value) if isinstance(value, int | np.integer) else value
