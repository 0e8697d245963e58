"""Wrappers that pay the task's reward in place of the shaped one."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym

from rewardsmith.audit.task.terms import TermReader, as_number, computed_terms
from rewardsmith.core.errors import RewardsmithError, checked_reward
from rewardsmith.core.types import Action, EnvStep, Info, Obs
from rewardsmith.gymtools.sources import describe_error
from rewardsmith.gymtools.success import step_succeeded
from rewardsmith.terms.bonus import accepts


class RewardTap(gym.Wrapper):
    """Adds up the rewards that pass it: a wrapper further out may take several steps for one.

    Attributes:
        look: If set, it is shown each `info`, before the wrappers further out can change that.
        nudge: Is added to each reward, to test what those wrappers do with it.
    """

    rewardsmith_ignore = ("total",)
    total = nudge = 0.0
    look: Callable[[Info], None] | None = None

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        if self.look:
            self.look(result[-1])
        if self.nudge:
            result = (result[0], checked_reward(result[1]) + self.nudge, *result[2:])
        self.total += checked_reward(result[1])
        return result


class TaskReward(gym.Wrapper):
    """Pays what passed a tap further in.

    Attributes:
        shaped: The reward that the last step would have paid.
    """

    rewardsmith_ignore = ("shaped",)

    def __init__(self, env: gym.Env, tap: RewardTap) -> None:
        super().__init__(env)
        self.tap = tap

    def step(self, action: Any) -> Any:
        self.tap.total = 0.0
        obs, self.shaped, terminated, truncated, info = self.env.step(action)
        return obs, self.tap.total, terminated, truncated, info


class FirstSuccess(gym.Wrapper):
    """Pays 1 the first time that one of some `info` keys, or a test `(obs, info) -> bool`, is true.

    Attributes:
        shaped: The reward that the last step would have paid.
    """

    rewardsmith_ignore = ("shaped",)

    def __init__(self, env: gym.Env, test: tuple[str, ...] | Callable[[Any, Any], Any]) -> None:
        super().__init__(env)
        self.test, self._paid = test, False

    def reset(self, **options: Any) -> Any:
        self._paid = False
        return self.env.reset(**options)

    def step(self, action: Any) -> Any:
        obs, self.shaped, terminated, truncated, info = self.env.step(action)
        first = not self._paid and self._holds(obs, info)
        if first:
            self._paid = True
        return obs, float(first), terminated, truncated, info

    def _holds(self, obs: Obs, info: Info) -> bool:
        try:
            return step_succeeded(self.test, obs, info)
        except Exception as error:
            raise RewardsmithError(
                f"The success test raised {describe_error(error)} It must give one true or false for (obs, info)."
            ) from error


class SumOfTerms(gym.Wrapper):
    """Pays some of the terms in `info`.

    Attributes:
        shaped: The reward that the last step would have paid.
    """

    rewardsmith_ignore = ("shaped",)

    def __init__(self, env: gym.Env, reader: TermReader, names: Sequence[str]) -> None:
        super().__init__(env)
        self._reader, self._names = reader, names

    def step(self, action: Action) -> EnvStep:
        obs, self.shaped, terminated, truncated, info = self.env.step(action)
        return obs, sum(self._reader.paid(info, self._names)), terminated, truncated, info


class ScoreRise(gym.Wrapper):
    """Pays the rise of a running total in `info`. A step that does not report it leaves it as it was.

    Attributes:
        shaped: The reward that the last step would have paid.
    """

    rewardsmith_ignore = ("shaped",)

    def __init__(self, env: gym.Env, key: str) -> None:
        super().__init__(env)
        self._key, self._score = key, 0.0

    def reset(self, **options: Any) -> tuple[Obs, Info]:
        obs, info = self.env.reset(**options)
        if self._key in info:
            self._score = checked_reward(info[self._key], f"score {self._key!r}")
        elif self.env.has_wrapper_attr(self._key):
            self._score = as_number(self.env.get_wrapper_attr(self._key)) or 0.0
        else:
            self._score = 0.0
        return obs, info

    def step(self, action: Action) -> EnvStep:
        obs, self.shaped, terminated, truncated, info = self.env.step(action)
        before = self._score
        self._score = checked_reward(info.get(self._key, before), f"score {self._key!r}")
        return obs, self._score - before, terminated, truncated, info


class ComputedTerms(gym.Wrapper):
    """Logs the terms that a function of `info`, or of `(obs, info)`, gives."""

    def __init__(self, env: gym.Env, function: Callable[..., Mapping[str, float]]) -> None:
        super().__init__(env)
        self.function, self._takes_obs = function, not accepts(function, "info")

    def step(self, action: Action) -> EnvStep:
        obs, reward, terminated, truncated, info = self.env.step(action)
        return obs, reward, terminated, truncated, info | computed_terms(self.function, self._takes_obs, obs, info)
