"""Options as extra actions of an env."""

from collections.abc import Iterable, Iterator
from itertools import islice

import gymnasium as gym
import numpy as np

from rewardsmith.core.errors import RewardsmithError, check_count, check_gamma, checked_reward
from rewardsmith.core.types import Action, Info, Obs, Options
from rewardsmith.gymtools.actions import finite_actions
from rewardsmith.gymtools.sources import EnvSource, live_env
from rewardsmith.skills.options.option import FIRST_MIXTURE, MAX_DURATION, Option, OptionSet, checked_options


class OptionActions(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Adds each option as an action, after the env's own. One step runs the option to its end.

    `info["duration"]` is the number of env steps taken, `info["discount"]` is `gamma ** duration`, and
    `info["action_mask"]` marks the actions that can start next. An option that cannot start takes one random action,
    so that a learner that ignores the mask cannot stop time. Over a shaped env, `info["task_reward"]` and
    `info["reward_terms"]` are summed as the reward is.

    Args:
        env: An env with finitely many actions, in any form that `rs.audit` takes. An instance is not copied.
        options: The options.
        gamma: The discount on the rewards inside one option. By default they are summed.
        max_duration: The number of steps after which an option is cut short.
    """

    def __init__(
        self, env: EnvSource, options: Iterable[Option], *, gamma: float = 1.0, max_duration: int = MAX_DURATION
    ) -> None:
        options = checked_options(options)
        gym.utils.RecordConstructorArgs.__init__(
            self, options=options, gamma=gamma, max_duration=max_duration, _disable_deepcopy=True
        )
        super().__init__(live_env(env))
        self._option_set = OptionSet(finite_actions(self.env.action_space), options)
        self._gamma, self._max_duration = check_gamma(gamma), check_count(max_duration, "max_duration")
        self.action_space = gym.spaces.Discrete(len(self._option_set))
        self._obs: Obs = None
        self._mask = np.zeros(len(self._option_set), np.int8)

    def reset(self, *, seed: int | None = None, options: Options = None) -> tuple[Obs, Info]:
        self._obs, info = self.env.reset(seed=seed, options=options)
        return self._obs, self._with_mask(info)

    def step(self, action: Action) -> tuple[Obs, float, bool, bool, Info]:
        if not 0 <= action < len(self._option_set):
            raise RewardsmithError(f"The actions run from 0 to {len(self._option_set) - 1}, but one is {action!r}.")
        choice, n_actions = int(action), len(self._option_set.actions)
        if choice >= n_actions and not self._mask[choice]:
            choice = int(self.np_random.integers(n_actions))
        total = task_total = 0.0
        terms: dict[str, float] = {}
        for elapsed, primitive in enumerate(islice(self._unroll(choice), self._max_duration)):
            self._obs, reward, terminated, truncated, info = self.env.step(primitive)
            discount = self._gamma**elapsed
            total += discount * checked_reward(reward)
            task_total += discount * checked_reward(info.get("task_reward", reward))
            for name, bonus in info.get("reward_terms", {}).items():
                terms[name] = terms.get(name, 0.0) + discount * bonus
            if terminated or truncated:
                break
        info = self._with_mask(info) | {"duration": elapsed + 1, "discount": self._gamma ** (elapsed + 1)}
        if "reward_terms" in info:
            info |= {"task_reward": task_total, "reward_terms": terms}
        return self._obs, total, terminated, truncated, info

    def action_masks(self) -> np.ndarray:
        """Return which actions can start now, as sb3-contrib's `MaskablePPO` asks."""
        return self._mask.astype(bool)

    def _with_mask(self, info: Info) -> Info:
        n_actions, own = len(self._option_set.actions), info.get("action_mask", ())
        self._mask[:n_actions] = own if np.shape(own) == (n_actions,) else 1
        self._mask[n_actions:] = [rule.starts for rule in self._option_set.rules(self._obs)]
        return {**info, "action_mask": self._mask.copy()}

    def _unroll(self, choice: int) -> Iterator[Action]:
        """Yield the env's actions for a choice. The caller steps the env after each."""
        if choice <= FIRST_MIXTURE:
            chances = self._option_set.mixtures[FIRST_MIXTURE - choice]
            choice = int(self.np_random.choice(len(chances), p=chances))
        option = choice - len(self._option_set.actions)
        if option < 0:
            yield self._option_set.actions[choice]
            return
        rule = self._option_set.rule(option, self._obs)
        while True:
            yield from self._unroll(rule.choice)
            if rule.exits:
                return
            rule = self._option_set.rule(option, self._obs)
            if rule.stop_chance == 1 or (rule.stop_chance and self.np_random.random() < rule.stop_chance):
                return
