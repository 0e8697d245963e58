"""Scores a policy on the task, in envs that the learner never touches."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from typing import Any

import gymnasium as gym
import numpy as np

from rewardsmith.compare.trainers import Variant
from rewardsmith.core.errors import RewardsmithError
from rewardsmith.core.observations import stack
from rewardsmith.tabular import learners
from rewardsmith.tabular.checks import checked_reward
from rewardsmith.tabular.learners.memory import observations_and_actions
from rewardsmith.tabular.mdp import MDP

ENDLESS_TASK_STEPS = 1000
PATIENCE = 10_000  # an episode that lasts this long is taken to be endless

Actor = Callable[[list[Any]], Iterable[Any]]


@dataclass(frozen=True)
class Scoring:
    """What a score is: the mean task return of so many episodes, each of at most `horizon` steps."""

    task: Variant
    episodes: int
    horizon: int
    discount: float


class Scorer(ExitStack):
    """Scores the policies of one run. Every policy, of every variant, meets the same episodes for one seed."""

    def __init__(self, scoring: Scoring, seed: int) -> None:
        super().__init__()
        self._scoring = scoring
        self._seeds = np.random.SeedSequence(seed, spawn_key=[1]).generate_state(scoring.episodes).tolist()
        self._envs: list[gym.Env] = []

    def __call__(self, policy: Any) -> float:
        scoring, model = self._scoring, self._scoring.task.base
        if isinstance(model, MDP) and _has_a_row_per_state(policy, model):
            from rewardsmith.tabular.learners.drivers import sampled_return  # loads Numba

            limits = scoring.episodes, scoring.horizon, scoring.discount
            return sampled_return(model, policy.policy, *limits, self._seeds[0])
        # A network is far quicker on all the episodes at once. Any other policy may keep state, so it plays one.
        together = _is_sb3_model(policy) and not hasattr(policy.policy, "lstm_actor")
        groups = [self._seeds] if together else [[seed] for seed in self._seeds]
        return sum(self._play(_actor(policy), seeds) for seeds in groups) / scoring.episodes

    def _play(self, act: Actor, seeds: list[int]) -> float:
        """Return the summed return of one episode for each seed, played side by side."""
        while len(self._envs) < len(seeds):
            self._envs.append(self.enter_context(self._scoring.task()))
        envs, total, weight = self._envs[: len(seeds)], 0.0, 1.0
        observations = [env.reset(seed=seed)[0] for env, seed in zip(envs, seeds, strict=True)]
        for _ in range(self._scoring.horizon):
            moves, envs, observations = zip(envs, act(observations), strict=True), [], []
            for env, action in moves:
                obs, reward, terminated, truncated, _ = env.step(action)
                total += weight * checked_reward(reward)
                if not (terminated or truncated):
                    envs.append(env)
                    observations.append(obs)
            if not envs:
                break
            weight *= self._scoring.discount
        return total


def episode_horizon(env: gym.Env) -> int:
    """Return how long a scored episode may last: to the env's own end, unless a trial shows that it may have none."""
    if env.has_wrapper_attr("_max_episode_steps"):
        limit = int(env.get_wrapper_attr("_max_episode_steps"))
        return limit if isinstance(env, gym.wrappers.TimeLimit) else max(limit, PATIENCE)  # wrappers may add steps
    env.action_space.seed(0)
    with suppress(Exception):  # the runs will report an env that fails
        for _ in range(4):
            env.reset(seed=2**31 - 1)
            if not any(any(env.step(action)[2:4]) for action in repeat(env.action_space.sample(), PATIENCE)):
                return ENDLESS_TASK_STEPS
    return PATIENCE


def _has_a_row_per_state(policy: Any, model: MDP) -> bool:
    if not isinstance(policy, learners.Learner):
        return False
    rows, states = policy.observations, observations_and_actions(model)[0]
    return rows is states or (isinstance(rows, range) and isinstance(states, range) and rows == states)


def _is_sb3_model(policy: Any) -> bool:
    return hasattr(policy, "get_vec_normalize_env")


def _actor(policy: Any) -> Actor:
    """Return what maps observations to actions for the length of one episode."""
    if _is_sb3_model(policy):
        return _sb3_actor(policy)
    if not callable(act := getattr(policy, "act", policy)):
        raise RewardsmithError(
            f"The learner gave {policy!r:.80} as its policy. Return a function from an observation to an action, "
            "an object with such an `act` method, or a Stable-Baselines3 model."
        )
    return partial(map, act)


def _sb3_actor(model: Any) -> Actor:
    normalizer, memory = model.get_vec_normalize_env(), None

    def act(observations: list[Any]) -> Iterable[Any]:
        nonlocal memory
        batch = normalizer.normalize_obs(stack(observations)) if normalizer else stack(observations)
        actions, memory = model.predict(batch, memory, deterministic=True)
        return actions.tolist() if actions.ndim == 1 else actions

    return act
