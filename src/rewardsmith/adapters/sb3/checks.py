"""Refuses Stable-Baselines3 set-ups that would silently lose or break the shaping."""

import math
from collections.abc import Iterator

from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecNormalize

from rewardsmith.adapters.learners import Assumption
from rewardsmith.adapters.sb3.replay_buffer import CuriosityReplayBuffer
from rewardsmith.adapters.sb3.vec_env import ShapedVecEnv
from rewardsmith.core.errors import RewardsmithError


def check_setup(model: BaseAlgorithm) -> None:
    """Raise an error that says what to change, if training `model` would lose or break its env's shaping.

    `model.learn` runs this by itself, unless all of the shaping is inside the workers of a `SubprocVecEnv`.
    There, call it yourself or train with a `ShapingMonitor`.
    """
    assumptions = env_assumptions(model.env)
    buffer = getattr(model, "replay_buffer", None)
    if assumptions and isinstance(buffer, HerReplayBuffer):
        raise RewardsmithError(
            "HerReplayBuffer recomputes rewards with the env's compute_reward, so most samples would lose their "
            "shaping. Train with the default replay buffer, or use HER without rs.shape."
        )
    if buffer is not None and _shapes_outside_normalize(model.env):
        raise RewardsmithError(
            f"{type(model).__name__} stores the rewards that enter VecNormalize, so it would never see shaping "
            "applied outside it. Shape first: VecNormalize(rs.shape(env, ...))."
        )
    time_limit = "bootstrap" if getattr(buffer, "handle_timeout_termination", True) else "end"
    for term in assumptions:
        _check_term(term, type(model).__name__, model.gamma, time_limit)
    if isinstance(buffer, CuriosityReplayBuffer):
        buffer.attach(model.env)


def _check_term(term: Assumption, algorithm: str, gamma: float, time_limit: str) -> None:
    if term.gamma is not None and not math.isclose(term.gamma, gamma, rel_tol=1e-7):
        raise RewardsmithError(
            f"The term {term.name!r} has gamma={term.gamma}, but {algorithm} has gamma={gamma}, so the shaping "
            "could change the optimal policy. Give both the same gamma."
        )
    if term.time_limit not in (None, time_limit):
        does = "takes a time limit as the end" if time_limit == "end" else "values the state at a time limit"
        raise RewardsmithError(
            f"The term {term.name!r} has time_limit={term.time_limit!r}, but {algorithm} {does}, so the shaping "
            f"could change the optimal policy. Give it time_limit={time_limit!r}, and a Refund a delay in steps."
        )


def env_assumptions(env: VecEnv) -> list[Assumption]:
    """Return what each term assumes, whether it shapes the `VecEnv` or the envs inside it."""
    found = [Assumption.of(term) for layer in _layers(env) if _shapes(layer) for term in layer.terms.values()]
    if env.has_attr("shaping_assumptions"):
        found += [term for terms in env.env_method("shaping_assumptions") for term in terms]
    return found


def _layers(env: VecEnv) -> Iterator[VecEnv]:
    while isinstance(env, VecEnvWrapper):
        yield env
        env = env.venv


def _shapes(layer: VecEnv) -> bool:
    return isinstance(layer, ShapedVecEnv) and bool(layer.terms)


def _shapes_outside_normalize(env: VecEnv) -> bool:
    return any(_shapes(layer) and any(isinstance(e, VecNormalize) for e in _layers(layer)) for layer in _layers(env))
