"""Options as extra actions of an env."""

from collections.abc import Iterable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from rewardsmith.adapters.experience import finite_actions
from rewardsmith.core.errors import RewardsmithError, check_count, check_gamma
from rewardsmith.skills.options import MAX_DURATION, Option, Repertoire, Rule, checked_options
from rewardsmith.tabular.checks import checked_reward


class OptionActions(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Adds each option as an action, after the env's own. One step runs the option to its end.

    `info["duration"]` is the number of env steps taken, `info["discount"]` is `gamma ** duration`, and
    `info["action_mask"]` marks the actions that can start next. An option that cannot start takes one random action,
    so that a learner that ignores the mask cannot stop time.

    Args:
        env: An env with finitely many actions.
        options: The options.
        gamma: The discount on the rewards inside one option. By default they are summed.
        max_duration: The number of steps after which an option is cut short.
    """

    def __init__(
        self, env: gym.Env, options: Iterable[Option], gamma: float = 1.0, max_duration: int = MAX_DURATION
    ) -> None:
        options = checked_options(options)
        gym.utils.RecordConstructorArgs.__init__(
            self, options=options, gamma=gamma, max_duration=max_duration, _disable_deepcopy=True
        )
        super().__init__(env)
        self._repertoire = Repertoire(finite_actions(env.action_space), options)
        self._gamma, self._max_duration = check_gamma(gamma), check_count(max_duration, "max_duration")
        self.action_space = gym.spaces.Discrete(len(self._repertoire))
        self._rules: list[Rule] = []

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        self._rules = self._repertoire.rules(obs)
        return obs, self._with_mask(info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not 0 <= action < len(self._repertoire):
            raise RewardsmithError(f"The actions run from 0 to {len(self._repertoire) - 1}, but one is {action!r}.")
        total, duration = 0.0, 0
        for primitive in self._unroll(int(action)):
            obs, reward, terminated, truncated, info = self.env.step(primitive)
            self._rules = self._repertoire.rules(obs)
            total += self._gamma**duration * checked_reward(reward)
            duration += 1
            if terminated or truncated or duration == self._max_duration:
                break
        info = {**self._with_mask(info), "duration": duration, "discount": self._gamma**duration}
        return obs, total, terminated, truncated, info

    def action_masks(self) -> np.ndarray:
        """Return which actions can start now, as sb3-contrib's `MaskablePPO` asks."""
        return np.array([True] * len(self._repertoire.actions) + [rule.starts for rule in self._rules])

    def _with_mask(self, info: dict[str, Any]) -> dict[str, Any]:
        mask = self.action_masks().astype(np.int8)
        if np.shape(own := info.get("action_mask", ())) == (len(self._repertoire.actions),):
            mask[: len(self._repertoire.actions)] = own
        return {**info, "action_mask": mask}

    def _unroll(self, choice: int) -> Iterator[Any]:
        """Yield the env's actions for a choice. The caller steps the env, and updates the rules, after each."""
        actions = self._repertoire.actions
        option = choice - len(actions)
        if option < 0:
            yield actions[choice]
        elif not self._rules or not self._rules[option].starts:
            yield actions[int(self.np_random.integers(len(actions)))]
        else:
            while True:
                rule = self._rules[option]
                yield from self._unroll(rule.choice)
                chance = 1 if rule.exits else self._rules[option].stop_chance
                if chance == 1 or (chance and self.np_random.random() < chance):
                    return
