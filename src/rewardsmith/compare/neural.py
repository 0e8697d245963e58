"""Stable-Baselines3's learners as trainers."""

from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import stable_baselines3 as sb3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from rewardsmith.compare.trainers import Settings, Trainer, Training, check_options
from rewardsmith.core.errors import RewardsmithError, check_count
from rewardsmith.shaping.shape import shape

_SMALLEST_CNN_SIDE = 36  # the default convolutions do not fit a smaller image


def neural_trainer(name: str, options: Settings) -> Trainer:
    """Return the trainer for `"ppo"`, `"dqn"` or `"sac"`."""
    algorithm = getattr(sb3, name.upper())
    check_options(name, options, algorithm, _train)
    return partial(_train, algorithm, **{"device": "cpu", **options})


def _train(
    algorithm: type[BaseAlgorithm],
    training: Training,
    *,
    n_envs: int = 1,
    normalize_observations: bool = False,
    policy: str | type | None = None,
    **settings: object,
) -> BaseAlgorithm:
    variant, waiting = training.variant, list(training.checkpoints)
    n_envs = check_count(n_envs, "n_envs")
    readers, variant = variant.split()  # a term that reads its env must be inside it, before any automatic reset
    for name, term in readers.terms:
        if n_envs > 1 and any(part.learns or callable(part.weight) for part in term.walk()):
            raise RewardsmithError(
                f"The term {name!r} refers to the env instance, so each env needs a copy of it, and those could not "
                "share its schedule or what it learns. Use n_envs=1, or have it read the observation or `info`."
            )
    env = DummyVecEnv([readers] * n_envs)
    seed = training.seed * n_envs % 2**32  # SB3 gives its envs the seeds from this one on, which no other run may share
    if variant.terms:
        env = shape(env, *variant.fresh_terms())
    if normalize_observations:
        env = VecNormalize(env, norm_reward=False)
        env.observation_space = _of_floats(env.observation_space)

    def evaluate_if_due(*_: object) -> bool:
        if waiting and waiting[0] <= model.num_timesteps:
            training.evaluate(model.num_timesteps, model)
            waiting[:] = [step for step in waiting if step > model.num_timesteps]
        return True

    with closing(env):
        model = algorithm(policy or _policy_for(env.observation_space), env, seed=seed, **settings)
        evaluate_if_due()
        return model.learn(training.steps, callback=evaluate_if_due)


def _of_floats(space: gym.Space) -> gym.Space:
    """A rollout buffer has the space's dtype, and would cut normalised observations down to whole numbers."""
    if isinstance(space, gym.spaces.Dict):
        return gym.spaces.Dict({key: _of_floats(part) for key, part in space.items()})
    return space if np.issubdtype(space.dtype, np.floating) else gym.spaces.Box(-np.inf, np.inf, space.shape)


def _policy_for(space: gym.Space) -> str:
    if isinstance(space, gym.spaces.Dict):
        return "MultiInputPolicy"
    return "CnnPolicy" if is_image_space(space) and sorted(space.shape or ())[1] >= _SMALLEST_CNN_SIDE else "MlpPolicy"
