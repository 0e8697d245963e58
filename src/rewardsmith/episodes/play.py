"""Free play: unscored steps at the start of each episode."""

from typing import Any, SupportsFloat

import gymnasium as gym

from rewardsmith.adapters.phases import PHASE, PLAY, SCORED, STEPS_LEFT, WITHHELD
from rewardsmith.core.errors import check_count
from rewardsmith.episodes.restart import Restarter


def free_play(env: Any, steps: int, *, from_start: bool = False) -> Any:
    return FreePlay(env, steps, from_start)


class FreePlay(gym.Wrapper, gym.utils.RecordConstructorArgs):
    def __init__(self, env: gym.Env, steps: int, from_start: bool = False) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, steps=steps, from_start=from_start)
        gym.Wrapper.__init__(self, env)
        self.play_steps = check_count(steps, "steps", minimum=0)
        self.from_start = from_start
        self._restarter = Restarter(env)
        self._left = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        obs, info = self._restarter.reset(seed, options)
        self._left = self.play_steps
        return obs, {**info, PHASE: PLAY if self._left else SCORED, WITHHELD: 0.0, STEPS_LEFT: self._left}

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        if not self._left:
            obs, reward, terminated, truncated, info = self.env.step(action)
            return obs, reward, terminated, truncated, {**info, PHASE: SCORED, WITHHELD: 0.0, STEPS_LEFT: 0}
        self.env._elapsed_steps = -1
        obs, reward, terminated, truncated, info = self.env.step(action)
        self._left -= 1
        if terminated or truncated or (self.from_start and not self._left):
            obs = self._restarter.restart()
        return obs, 0.0, False, False, {**info, PHASE: PLAY, WITHHELD: float(reward), STEPS_LEFT: self._left}
