"""Scores an agent on a curriculum's final task."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
from scipy.stats import binomtest

from rewardsmith.adapters.sources import EnvSource, env_factory
from rewardsmith.core.errors import check_count
from rewardsmith.core.intervals import Interval, bootstrap_interval
from rewardsmith.episodes.curriculum import Curriculum
from rewardsmith.episodes.lessons import Success, final_task
from rewardsmith.tabular.checks import checked_reward


@dataclass(frozen=True)
class FinalScore:
    """How an agent does on the final task, with 95% intervals."""

    success_rate: Interval
    task_return: Interval

    def __str__(self) -> str:
        return f"success rate {self.success_rate}, task return {self.task_return}"


def evaluate(
    env: EnvSource,
    curriculum: Curriculum,
    policy: Any,
    *,
    success: Success = None,
    episodes: int = 100,
    max_steps: int = 10_000,
    seed: int = 0,
) -> FinalScore:
    """Run `policy` on the curriculum's last task, whatever stage training has reached. The curriculum is unchanged.

    Args:
        env: An env without the curriculum (it is copied), its factory, or its registered id.
        curriculum: Whose last task to set.
        policy: A function from an observation to an action, or a Stable-Baselines3 model, which may be recurrent
            or trained under `VecNormalize`.
        success: As for `teach`.
        episodes: The number of episodes.
        max_steps: Where to cut an episode that has not ended.
        seed: The first episode's seed.
    """
    episodes = check_count(episodes, "episodes")
    # The plain wrapper keeps the limit in place if the curriculum swaps envs.
    limited = gym.wrappers.TimeLimit(gym.Wrapper(env_factory(env)()), check_count(max_steps, "max_steps"))
    with final_task(limited, curriculum, success=success) as final:
        successes, returns = zip(*(_episode(final, policy, seed + n) for n in range(episodes)), strict=True)
    bounds = binomtest(sum(successes), episodes).proportion_ci(method="wilson")
    return FinalScore(Interval(sum(successes) / episodes, *map(float, bounds)), bootstrap_interval(returns))


def _episode(env: gym.Env, policy: Any, seed: int) -> tuple[bool, float]:
    obs, _ = env.reset(seed=seed)
    memory, total = None, 0.0
    while True:
        if hasattr(policy, "get_vec_normalize_env"):
            action, memory = _predict(policy, obs, memory)
        else:
            action = policy(obs)
        obs, reward, terminated, truncated, info = env.step(action)
        total += checked_reward(info.get("task_reward", reward))
        if terminated or truncated:
            return info["curriculum_success"], total


def _predict(model: Any, obs: Any, memory: Any) -> tuple[Any, Any]:
    normalizer = model.get_vec_normalize_env()
    action, memory = model.predict(normalizer.normalize_obs(obs) if normalizer else obs, memory, deterministic=True)
    return action if action.ndim else action.item(), memory
