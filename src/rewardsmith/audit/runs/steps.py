"""Gathers the steps of one env or many into blocks, so that training pays for arithmetic only once in a while."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rewardsmith.audit.runs.infos import NUMBER_TYPES, InfoColumns, arrays_of, numbers_of, rows_of, stacked_infos
from rewardsmith.audit.runs.starts import MOST_NUMBERS, start_features
from rewardsmith.core.errors import RewardsmithError
from rewardsmith.core.observations import flat_features, map_leaves, stack, take
from rewardsmith.core.types import Batch, Info

NO_SEED = -1


@dataclass(frozen=True)
class StepBlock:
    """Steps, env by env. A segment is the rows that one episode has in the block.

    Attributes:
        step: Each row's number within its episode, from 0.
        order: Each row's place among the block's steps, as they were taken.
        times: When each was taken, in seconds since 1970.
        obs: The numbers in the observation that each step was taken from, if they were kept.
        firsts: Each segment's first row.
        envs: Each segment's env.
        episodes: Each segment's episode, numbered as they began.
        starts: Each segment's `start_features`, unless every observation is kept, or none was given.
        seeds: The seed that each segment's episode was reset with, or `NO_SEED`.
        reset_info: The numbers that each segment's reset logged. They are NaN unless it begins its episode.
    """

    step: np.ndarray
    order: np.ndarray
    times: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    info: InfoColumns
    obs: np.ndarray | None
    actions: np.ndarray | None
    firsts: np.ndarray
    envs: np.ndarray
    episodes: np.ndarray
    starts: np.ndarray
    seeds: np.ndarray
    reset_info: InfoColumns

    @property
    def counts(self) -> np.ndarray:
        return np.diff(self.firsts, append=len(self.step))


class StepBuffer:
    """Holds steps until they are taken as a block.

    Args:
        keeps_obs: Whether to keep every observation and action that is small enough, or only each episode's start.

    Attributes:
        envs: How many envs step together. It is 0 before the first step.
        rows: How many steps are held.
        ends: How many episodes have ended in them.
    """

    def __init__(self, keeps_obs: bool) -> None:
        self._keeps_obs = self._keeps_actions = keeps_obs
        self.envs = self.rows = self.ends = 0
        self._steps: list[tuple[Any, ...]] = []
        self._beginnings: list[tuple[int, np.ndarray, np.ndarray, int]] = []  # when, which envs, their starts, a seed
        self._cuts: list[tuple[int, np.ndarray]] = []
        self._next_resets: dict[int, Info] = {}  # by env, until its episode's first step
        self._resets: list[Info] = []  # one for each episode in `_beginnings`
        self._seed, self._begun, self._any_fresh = NO_SEED, 0, True

    def add(
        self,
        reward: Any,
        terminated: Any,
        truncated: Any,
        info: Info | Sequence[Info],
        obs: Batch = None,
        action: Batch = None,
        real: np.ndarray | None = None,
    ) -> None:
        """Keep a copy of a step. See `StepSink.step`."""
        if not self.envs:
            self._set_up(terminated, info, obs, action)
        if self._any_fresh:
            self._begin(obs, real)
        if self._is_single:
            reward = reward if type(reward) in NUMBER_TYPES else np.array(reward)
            terminated, truncated = bool(terminated), bool(truncated)
            logged: Any = [numbers_of(info)]  # type: ignore[arg-type]
            ended = ends = terminated or truncated
        else:
            reward, terminated, truncated = _own_copy(reward), _own_copy(terminated), _own_copy(truncated)
            if not len(reward) == len(terminated) == len(truncated) == self.envs:
                raise RewardsmithError(f"Each step needs a reward and two flags for each of the {self.envs} envs.")
            logged = arrays_of(info, self.envs) if isinstance(info, dict) else [numbers_of(one) for one in info]
            ends = np.count_nonzero(ended := np.logical_or(terminated, truncated))
        obs = _own_copy(obs) if self._keeps_obs else None
        action = _own_copy(action) if self._keeps_actions else None
        self._steps.append((reward, terminated, truncated, logged, obs, action, real, time.time()))
        self.rows += self.envs
        if ends:
            self.ends += ends
            self._fresh |= np.ravel(ended)
            self._any_fresh = True

    def restart(self, envs: ArrayLike | None, seed: int | None, infos: Sequence[Info]) -> None:
        """Note that some envs, or all, were reset. See `StepSink.reset`."""
        if infos:
            which = np.arange(len(infos)) if envs is None else np.ravel(envs)
            which = np.flatnonzero(which) if which.dtype == bool else which
            if len(which) != len(infos):
                raise RewardsmithError(f"info needs a dict for each of the {len(which)} envs that were reset.")
            self._next_resets.update(zip(which.tolist(), map(numbers_of, infos), strict=True))
        self._seed = seed if isinstance(seed, int) and 0 <= seed < 2**63 else NO_SEED
        if self.envs and not (self._is_single and self._any_fresh):
            chosen = np.arange(self.envs) if envs is None else np.arange(self.envs)[np.asarray(envs)].ravel()
            if self._steps and len(under_way := chosen[~self._fresh[chosen]]):
                self._cuts.append((len(self._steps) - 1, under_way))
                self.ends += len(under_way)
            self._fresh[chosen], self._any_fresh = True, True

    def take(self) -> StepBlock | None:
        """Return the steps that are held, if there are any, and forget them."""
        steps, beginnings, cuts, envs = self._steps, self._beginnings, self._cuts, self.envs
        self._steps, self._beginnings, self._cuts, self.rows, self.ends = [], [], [], 0, 0
        resets, self._resets = self._resets, []
        if not steps:
            return None
        rewards, terminated, truncated, infos, obs, actions, reals, times = zip(*steps, strict=True)
        is_real, is_cut = np.ones((len(steps), envs), bool), np.array(truncated, bool).reshape(len(steps), envs)
        for when, real in enumerate(reals):
            if real is not None:
                is_real[when] = real
        for when, cut in cuts:
            is_cut[when, cut] = True
        env, tick = np.nonzero(is_real.T)
        if not len(env):
            return None
        order = tick * envs + env
        # Each segment goes on with its env's last episode, or begins one. `source` is its row in a table of both.
        begun = np.full(len(steps) * envs, -1)
        places = np.concatenate([np.zeros(0, int), *(when * envs + which for when, which, _, _ in beginnings)])
        begun[places] = envs + np.arange(len(places))
        firsts = np.flatnonzero((begun[order] >= 0) | (np.diff(env, prepend=-1) > 0))
        source = np.where(begun[order[firsts]] >= 0, begun[order[firsts]], env[firsts])
        episodes = np.concatenate([self._episodes, self._begun + np.arange(len(places))])[source]
        starts = np.concatenate([self._starts, *(features for _, _, features, _ in beginnings)])[source]
        seeds = np.concatenate([self._seeds, *(np.full(len(which), seed) for _, which, _, seed in beginnings)])[source]
        before = np.concatenate([self._lengths, np.zeros(len(places), int)])[source]
        counts = np.diff(firsts, append=len(order))
        latest = np.flatnonzero(np.diff(env[firsts], append=envs))
        self._begun += len(places)
        carried = self._episodes, self._starts, self._seeds, self._lengths
        for kept, values in zip(carried, (episodes, starts, seeds, before + counts), strict=True):
            kept[env[firsts[latest]]] = values[latest]
        if isinstance(infos[0], list):
            columns = stacked_infos([info for each in infos for info in each])
        else:
            columns = stacked_infos(infos, np.full(envs, np.nan))
        return StepBlock(
            step=np.arange(len(order)) - np.repeat(firsts - before, counts),
            order=order,
            times=np.array(times)[tick],
            rewards=_one_number_each(rewards)[order],
            terminated=np.array(terminated, bool).ravel()[order],
            truncated=is_cut.ravel()[order],
            info=rows_of(columns, order),
            obs=self._numbers(obs)[order] if self._keeps_obs else None,
            actions=self._numbers(actions)[order] if self._keeps_actions else None,
            firsts=firsts,
            envs=env[firsts],
            episodes=episodes,
            starts=starts,
            seeds=seeds,
            reset_info=rows_of(stacked_infos([{}] * envs + resets), source),
        )

    def _set_up(self, terminated: Any, info: Info | Sequence[Info], obs: Batch, action: Batch) -> None:
        self._is_single = np.ndim(terminated) == 0
        envs = 1 if self._is_single else len(terminated)
        if not isinstance(info, dict) and (self._is_single or not isinstance(info, Sequence) or len(info) != envs):
            raise RewardsmithError(f"info must be a dict, or a list with a dict for each env, but it is {info!r:.60}.")
        obs, action = (None if value is None else _own_copy(value) for value in (obs, action))
        self._keeps_obs &= obs is not None and 0 < self._numbers([obs]).shape[1] <= MOST_NUMBERS
        self._keeps_actions &= action is not None and 0 < self._numbers([action]).shape[1] <= MOST_NUMBERS
        self._fresh, self._starts = np.ones(envs, bool), np.zeros((envs, 0))
        self._episodes, self._seeds, self._lengths = np.zeros((3, envs), int)
        if obs is not None and not self._keeps_obs:
            self._starts = start_features(self._numbers([obs]))
        self.envs = envs

    def _begin(self, obs: Batch, real: np.ndarray | None) -> None:
        envs = (self._fresh if real is None else self._fresh & real).nonzero()[0]
        if not len(envs):
            return
        starts = np.zeros((len(envs), 0))
        if self._starts.shape[1]:
            if obs is None:
                raise RewardsmithError("obs= was given for an earlier step, and not for this one. Give it for each.")
            starts = start_features(self._numbers([obs if self._is_single else take(_own_copy(obs), envs)]))
        self._beginnings.append((len(self._steps), envs, starts, self._seed))
        self._resets += [self._next_resets.pop(env, {}) for env in envs.tolist()]
        self._fresh[envs], self._seed = False, NO_SEED
        self._any_fresh = real is not None and bool(self._fresh.any())

    def _numbers(self, values: Sequence[Batch]) -> np.ndarray:
        """Return a row of numbers for each env's observation, or action, at each of some steps."""
        if len(values) == 1 and type(only := values[0]) is np.ndarray and only.dtype.kind == "f":  # at each reset
            return only.astype(float).reshape(1 if self._is_single else len(only), -1)
        joined = stack(values) if self._is_single else map_leaves(lambda *parts: np.concatenate(parts), *values)
        return flat_features(joined)


def _own_copy(value: Batch) -> Batch:
    if type(value) is np.ndarray:
        return value.copy()
    if type(value) in NUMBER_TYPES:
        return value
    if isinstance(value, dict):
        return {key: _own_copy(part) for key, part in value.items()}
    if isinstance(value, tuple) and not all(isinstance(part, str) for part in value):  # which is a batch of text
        return tuple(map(_own_copy, value))
    return np.asarray(value).copy()


def _one_number_each(rewards: Sequence[Any]) -> np.ndarray:
    try:
        values = np.array(rewards, dtype=float)
    except ValueError:  # some are arrays of one number, and some are plain
        values = np.array([np.asarray(reward, dtype=float).item() for reward in rewards])
    return values.ravel()
