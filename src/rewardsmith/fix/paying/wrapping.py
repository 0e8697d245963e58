"""Puts an edited reward on any kind of env, as one more term."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from rewardsmith.audit.task.wrappers import RewardTap
from rewardsmith.core.array_api import Array, flat_rows
from rewardsmith.core.array_steps import ArrayStep
from rewardsmith.core.errors import RewardsmithError
from rewardsmith.core.term import Term
from rewardsmith.core.transitions import Transitions
from rewardsmith.core.types import Action, Batch, EnvStep, Info, Obs, Space
from rewardsmith.fix.paying.array_signals import ArraySource
from rewardsmith.fix.paying.edits import Scalars
from rewardsmith.fix.paying.reward import TERM_NAME, EditedReward, Memory
from rewardsmith.fix.paying.signals import (
    INNER_KEY,
    OBSERVED,
    ManySteps,
    OneStep,
    UserCode,
    observed_in_many,
    observed_in_one,
)
from rewardsmith.gymtools.array_envs import array_layers, is_array_env, with_inner_reward
from rewardsmith.gymtools.vector_infos import ANY_KEY, keep_fractions
from rewardsmith.gymtools.workers import AnyEnv, env_kind, has_single_envs, wrap_each
from rewardsmith.gymtools.wrappers import wrap_layer
from rewardsmith.shaping.arrays import ArrayShaping
from rewardsmith.shaping.shape import shape
from rewardsmith.terms.shaper import Shaper

_NORMALISERS = (gym.wrappers.NormalizeReward, gym.wrappers.vector.NormalizeReward)


class FixTerm(Term):
    """Pays the edited reward less the env's own."""

    name = TERM_NAME
    reads_obs = False
    rewardsmith_ignore = ("reward",)  # it is frozen, and a proof need not look through its tables at each step

    def __init__(self, reward: EditedReward, code: UserCode) -> None:
        super().__init__()
        self.reward, self.code = reward, code
        self.reads_next_obs, self.reads_own_terms = reward.needs(*OBSERVED, "success", "computed"), reward.needs("info")
        self.needs_host = any(signal.function and signal.function.needs_host for signal in reward.signals.values())
        if reward.has_potential:
            self.gamma, self.time_limit = reward.gamma, reward.time_limit

    def shared(self) -> Sequence[object]:
        return (self.reward,)

    def bind(self, observation_space: Space, action_space: Space, num_envs: int) -> None:
        self._memories = np.zeros((len(self.reward.edits), num_envs))
        self._memory: Memory = ()

    def begin(self, obs: Batch, envs: np.ndarray) -> None:
        self._memories[:, envs] = self.reward.begin(np.zeros(len(envs)), observed_in_many(self.reward.signals, obs))

    def score(self, batch: Transitions) -> np.ndarray:
        values, memory = ManySteps(batch, self.code).read(self.reward.signals), tuple(self._memories[:, batch.envs])
        self._later, change = self.reward.step(np, memory, values, batch.terminated, batch.truncated)
        return change

    def update(self, batch: Transitions) -> None:
        self._memories[:, batch.envs] = self._later

    def open(self, obs: Batch, zeros: Array) -> Memory:
        observed = {name: signal for name, signal in self.reward.signals.items() if signal.source in OBSERVED}
        return self.reward.begin(zeros, {name: item.of_observations(flat_rows(obs)) for name, item in observed.items()})

    def pay(self, memory: Memory, step: ArrayStep) -> tuple[Array, Memory]:
        source = ArraySource(step, self.code)
        values = source.read(self.reward.signals)
        later, change = self.reward.step(source.xp, memory, values, step.terminated, step.truncated)
        return change, step.if_restarted(self.open(step.shown, source.xp.zeros_like(step.reward)), later)

    def begin_one(self, obs: Obs) -> None:
        signals = self.reward.signals.items()
        observed = {name: observed_in_one(signal, obs) for name, signal in signals if signal.source in OBSERVED}
        self._memory = self.reward.begin(0.0, observed)

    def step_one(
        self, obs: Obs, action: Action, next_obs: Obs, reward: float, terminated: bool, truncated: bool, info: Info
    ) -> float:
        values = OneStep(action, next_obs, reward, terminated, info, self.code).read(self.reward.signals)
        self._memory, change = self.reward.step(Scalars, self._memory, values, terminated, truncated)
        return change


class _LogInnerReward(gym.Wrapper):
    """Logs the reward of the innermost env, which the wrappers between may hide."""

    logs_inner_reward = True

    def __init__(self, env: gym.Env) -> None:
        super().__init__(wrap_layer(env, self._tapped))

    def _tapped(self, inner: gym.Env) -> gym.Env:
        self._tap = RewardTap(inner)
        return self._tap

    def step(self, action: Action) -> EnvStep:
        self._tap.total = 0.0
        obs, reward, terminated, truncated, info = self.env.step(action)
        return obs, reward, terminated, truncated, {**info, INNER_KEY: self._tap.total}


def with_edits(env: AnyEnv, reward: EditedReward, code: UserCode) -> AnyEnv:
    """Return an env of the same kind that pays the edited reward. A normaliser of rewards stays outside the edits."""
    if isinstance(env, tuple) and is_array_env(env):  # gymnax's, with its parameters
        return with_edits(env[0], reward, code), env[1]
    kind = "arrays" if is_array_env(env) else env_kind(env)
    if normaliser := next((layer for layer in [*_stack(env)][::-1] if _normalises_rewards(layer)), None):
        inner = _inner_name(normaliser)
        setattr(normaliser, inner, with_edits(getattr(normaliser, inner), reward, code))
        return env
    if any(TERM_NAME in _paid_terms(layer) for layer in _stack(env)):
        raise RewardsmithError(f"This env already pays a term named {TERM_NAME!r}. Wrap an env that has no fix yet.")
    if reward.bonus and not _has_bonus(env, reward):
        add = partial(_with_bonus, reward=reward, code=code)
        env = wrap_each(env, add) if kind in ("vector", "sb3") and has_single_envs(env) else add(env)
    if kind == "vector":
        logged = tuple(signal.path[0] for signal in reward.signals.values() if signal.source == "info")
        keep_fractions(env, ANY_KEY if reward.needs("computed") else logged)
    if reward.needs("inner"):
        env = with_inner_reward(env) if kind == "arrays" else wrap_each(env, _LogInnerReward)
    return shape(env, FixTerm(reward, code)) if reward.edits else env


def _with_bonus(env: AnyEnv, reward: EditedReward, code: UserCode) -> AnyEnv:
    if _has_bonus(env, reward):
        return env
    if code.bonus is None:
        raise RewardsmithError(
            f"This fix edits a bonus that the audit added ({', '.join(reward.bonus)}), and no file holds code. Pass it "
            "again, as fix.wrap(env, bonus=...), or wrap rs.shape(env, bonus)."
        )
    terms = [term for named in code.bonus for term in named.values()]
    names = [name for named in code.bonus for name in named]
    if set(names) != set(reward.bonus) and not len(names) == len(reward.bonus) == 1:
        raise RewardsmithError(f"The audit's bonus had the terms {list(reward.bonus)}, and this one has {names}.")
    return shape(env, code.bonus if len(terms) > 1 else {reward.bonus[0]: terms[0]})


def _has_bonus(env: AnyEnv, reward: EditedReward) -> bool:
    return set(reward.bonus) <= {name for layer in _stack(env) for name in _paid_terms(layer)}


def _paid_terms(layer: AnyEnv) -> Sequence[str]:
    own = vars(layer)
    shaper = own.get("shaper") or own.get("hook") or getattr(own.get("driver"), "hook", None)
    return list(shaper.terms) if isinstance(shaper, Shaper | ArrayShaping) else []


def _normalises_rewards(layer: Any) -> bool:
    return isinstance(layer, _NORMALISERS) or bool(vars(layer).get("norm_reward"))  # that is `VecNormalize`'s


def _inner_name(layer: AnyEnv) -> str:
    return "venv" if "venv" in vars(layer) else "env"


def _stack(env: AnyEnv) -> Iterator[AnyEnv]:
    """Yield the wrappers of any kind of env, from the outside in, and then the env itself."""
    if is_array_env(env):
        yield from array_layers(env)
        return
    while isinstance(env, gym.Wrapper | gym.vector.VectorWrapper) or "venv" in vars(env):
        yield env
        env = getattr(env, _inner_name(env))
    yield env
