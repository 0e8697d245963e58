"""A replay buffer whose curiosity bonuses never go stale."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer
from stable_baselines3.common.vec_env import VecEnv

from rewardsmith.core.errors import RewardsmithError
from rewardsmith.core.observations import map_leaves, take
from rewardsmith.core.term import CompositeTerm, Term
from rewardsmith.core.types import Batch, Info
from rewardsmith.gymtools.info_keys import shaped_reward
from rewardsmith.gymtools.wrappers import layers
from rewardsmith.shaping.sb3.vec_env import env_assumptions, shaping_wrappers
from rewardsmith.shaping.single import ShapedEnv
from rewardsmith.terms.curiosity.base import Curiosity

# A term's name in `info`, and the env whose own term it is, or None if it serves them all.
Source = tuple[str, int | None]


class CuriosityReplayBuffer(ReplayBuffer):
    """Scores each sampled transition's curiosity afresh, with today's networks, counts and weights.

    Pass the class as `replay_buffer_class` to DQN, SAC or TD3 on a shaped env. It serves Dict observations too.
    Episodic factors, terms inside `Refund` and all other terms keep the values that they had when collected.
    """

    def __new__(
        cls, buffer_size: int = 0, observation_space: gym.Space | None = None, *args: object, **kwargs: object
    ) -> "CuriosityReplayBuffer":
        for_dicts = cls is CuriosityReplayBuffer and isinstance(observation_space, gym.spaces.Dict)
        return super().__new__(_CuriosityDictReplayBuffer if for_dicts else cls)

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__(*args, **kwargs)
        # Stable-Baselines3 picks the envs to sample out of sight, and shows them only by indexing this.
        self.rewards = _FreshRewards(self.buffer_size, self.n_envs)

    def attach(self, env: VecEnv) -> None:
        """Rescore with the curiosity terms that shape `env`. `model.learn` calls this when it resets the env."""
        self._added = {term.name for term in env_assumptions(env)}
        self.rewards.terms = {source: term for source, term in _live_terms(env) if _can_rescore(term)}
        if not self.rewards.terms:
            raise _nothing_to_rescore()

    def add(
        self, obs: Batch, next_obs: Batch, action: Batch, reward: np.ndarray, done: np.ndarray, infos: list[Info]
    ) -> None:
        if not self.rewards.terms:
            raise _nothing_to_rescore()
        reported = [
            shaped_reward(info, self._added) if "task_reward" in info else paid
            for paid, info in zip(reward, infos, strict=True)
        ]
        if np.any(np.abs(reported - reward) > 1e-5 * (1 + np.abs(reward))):
            raise RewardsmithError(
                "A wrapper outside rs.shape changes the reward, so CuriosityReplayBuffer cannot tell the bonus from "
                "the rest. Put that wrapper inside rs.shape, or use VecNormalize."
            )
        super().add(obs, next_obs, action, reward - self.rewards.record(self.pos, infos), done, infos)


class _CuriosityDictReplayBuffer(CuriosityReplayBuffer, DictReplayBuffer):
    pass


class _FreshRewards:
    """A (steps, envs) table of rewards that is written without their curiosity, and read with it."""

    def __init__(self, steps: int, envs: int) -> None:
        self.terms: dict[Source, Term] = {}
        self._rest = np.zeros((steps, envs), np.float32)
        self._cells = np.arange(steps * envs).reshape(steps, envs)
        self._records: dict[tuple[Source, int], _Payments] = {}

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"terms": {}}  # a saved buffer must go on with the env's terms, not with copies

    def __setitem__(self, index: Any, rewards: np.ndarray) -> None:
        self._rest[index] = rewards

    def __getitem__(self, index: Any) -> np.ndarray:
        cells = self._cells[index]
        steps, envs = np.divmod(cells.ravel(), self._rest.shape[1])
        rewards = self._rest[steps, envs]
        for source, term in self.terms.items():
            rows = np.arange(len(envs)) if source[1] is None else np.flatnonzero(envs == source[1])
            places = steps[rows], envs[rows] - (source[1] or 0)
            fresh = {id(part): record.rescore(part, *places) for part, record in self._parts(source)}
            rewards[rows] += _combined(term, fresh)
        return rewards.reshape(cells.shape)

    def record(self, step: int, infos: list[Info]) -> np.ndarray:
        """Keep what the terms have just scored, and return each env's bonus from them."""
        paid: list[dict[str, float]] = [{} for _ in infos]
        for name, owner in self.terms:
            for part, record in self._parts((name, owner)):
                record.keep(part, step)
            for env in range(len(infos)) if owner is None else [owner]:
                paid[env][name] = infos[env]["reward_terms"][name]
        return np.array([sum(bonuses.values()) for bonuses in paid])

    def _parts(self, source: Source) -> Iterator[tuple[Curiosity, "_Payments"]]:
        for index, part in enumerate(self.terms[source].walk()):
            if isinstance(part, Curiosity):
                if (source, index) not in self._records:
                    shape = self._rest.shape if source[1] is None else (len(self._rest), 1)
                    self._records[source, index] = _Payments(shape)
                yield part, self._records[source, index]


class _Payments:
    """Transitions as one term saw them: before any outer wrapper stacked, transposed or rescaled them."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._episodic = np.zeros(shape)  # zero also marks the steps that the term never saw
        self._seen: Batch = None

    def keep(self, term: Curiosity, step: int) -> None:
        self._episodic[step] = 0
        if term.latest is None:
            return
        (batch, episodic), term.latest = term.latest, None
        seen = (batch.action, batch.next_obs, batch.obs) if term.reads_obs else (batch.action, batch.next_obs)
        if self._seen is None:
            self._seen = map_leaves(lambda leaf: np.zeros(self._episodic.shape + leaf.shape[1:], leaf.dtype), seen)
        map_leaves(lambda kept, leaf: kept[step].__setitem__(batch.envs, leaf), self._seen, seen)
        self._episodic[step, batch.envs] = episodic

    def rescore(self, term: Curiosity, steps: np.ndarray, envs: np.ndarray) -> np.ndarray:
        bonus = self._episodic[steps, envs]
        rows = np.flatnonzero(bonus)
        if len(rows):
            bonus[rows] = term.rescore(bonus[rows], *take(self._seen, (steps[rows], envs[rows])))
        return bonus


def _live_terms(env: VecEnv) -> Iterator[tuple[Source, Term]]:
    for shaped in shaping_wrappers(env):
        yield from (((name, None), term) for name, term in shaped.terms.items())
    for index, single in enumerate(getattr(env.unwrapped, "envs", ())):
        for layer in layers(single):
            if isinstance(layer, ShapedEnv):
                yield from (((name, index), term) for name, term in layer.terms.items())


def _can_rescore(term: Term) -> bool:
    return all(isinstance(part, Curiosity | CompositeTerm) for part in term.walk())


def _combined(term: Term, fresh: dict[int, np.ndarray]) -> np.ndarray:
    if isinstance(term, CompositeTerm):
        return term.combine([_combined(part, fresh) for part in term.parts])
    return fresh[id(term)]


def _nothing_to_rescore() -> RewardsmithError:
    return RewardsmithError(
        "CuriosityReplayBuffer has no curiosity term to rescore. Shape the env with one, outside any SubprocVecEnv "
        "and not inside Refund. If you loaded the buffer in mid-run, call model.replay_buffer.attach(model.env)."
    )
