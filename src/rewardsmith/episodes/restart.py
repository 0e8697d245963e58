"""Returns an env to the start of its episode, in the same world."""

from typing import Any

import gymnasium as gym

from rewardsmith.core.observations import copied


class Restarter:
    def __init__(self, env: gym.Env) -> None:
        self._env = env

    def reset(self, seed: int | None, options: dict[str, Any] | None) -> tuple[Any, dict[str, Any]]:
        self._call = seed, options, self._env.np_random.bit_generator.state
        return self._env.reset(seed=seed, options=options)

    def restart(self) -> Any:
        seed, options, state = self._call
        running = self._env.np_random.bit_generator.state
        self._env.np_random.bit_generator.state = state
        obs, _ = self._env.reset(seed=seed, options=options)
        self._env.np_random.bit_generator.state = running
        return copied(obs)
