"""Refuses Stable-Baselines3 set-ups that would silently lose or break the shaping, or pay for free play."""

from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from rewardsmith.core.errors import RewardsmithError
from rewardsmith.core.term import Term
from rewardsmith.shaping.sb3.critic import Critic
from rewardsmith.shaping.sb3.replay_buffer import CuriosityReplayBuffer
from rewardsmith.shaping.sb3.vec_env import env_assumptions, shaping_wrappers, wrappers


def check_setup(model: BaseAlgorithm) -> None:
    """Raise an error that says what to change, if training `model` would lose or break its env's shaping."""
    assumptions = env_assumptions(model.env)
    buffer = getattr(model, "replay_buffer", None)
    if assumptions and isinstance(buffer, HerReplayBuffer):
        raise RewardsmithError(
            "HerReplayBuffer recomputes rewards with the env's compute_reward, so most samples would lose their "
            "shaping. Train with the default replay buffer, or use HER without rs.shape."
        )
    if isinstance(buffer, HerReplayBuffer) and _has_free_play(model.env):
        raise RewardsmithError(
            "HerReplayBuffer recomputes rewards with the env's compute_reward, so it would pay for the steps of free "
            "play. Train with the default replay buffer, or use HER without rs.free_play."
        )
    algorithm = type(model).__name__
    for part, _ in inner_normalizers(model.env):
        if buffer is not None:
            raise shape_first(f"{algorithm} stores the rewards that enter VecNormalize, and would lose the shaping.")
        if isinstance(critic := getattr(part, "phi", None), Critic) and critic.normalizer is not None:
            raise shape_first("A Critic takes raw observations, and outside VecNormalize it gets normalised ones.")
    # A learner with no discount, such as ARS, adds up the rewards of whole episodes.
    bootstraps = hasattr(model, "gamma") and getattr(buffer, "handle_timeout_termination", True)
    for term in assumptions:
        term.check(algorithm, getattr(model, "gamma", 1.0), "bootstrap" if bootstraps else "end")
        for store in (buffer, getattr(model, "rollout_buffer", None)):
            # One that adds up several steps' rewards discounts by its own gamma, whatever the learner's is.
            mend = f': for a replay buffer, add "gamma": {term.gamma} to replay_buffer_kwargs'
            term.check(f"the learner's {type(store).__name__}", getattr(store, "gamma", None), None, mend)
    if isinstance(buffer, CuriosityReplayBuffer):
        buffer.attach(model.env)


def _has_free_play(env: VecEnv) -> bool:
    return env.has_attr("free_play_steps") and any(env.get_attr("free_play_steps"))


def inner_normalizers(env: VecEnv) -> list[tuple[Term, VecNormalize]]:
    """Return each term that is applied outside a `VecNormalize`, paired with it."""
    return [
        (part, inner)
        for shaped in shaping_wrappers(env)
        for inner in wrappers(shaped)
        if isinstance(inner, VecNormalize)
        for term in shaped.terms.values()
        for part in term.walk()
    ]


def shape_first(cause: str) -> RewardsmithError:
    """Return the error for shaping outside `VecNormalize`."""
    return RewardsmithError(f"{cause} Shape first: VecNormalize(rs.shape(env, ...)).")
