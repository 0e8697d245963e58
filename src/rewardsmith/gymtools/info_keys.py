"""The entries that shaping and free play put in `info`."""

from collections.abc import Iterable
from typing import Any

from rewardsmith.core.errors import RewardsmithError
from rewardsmith.core.types import Info

# A step whose `info` sets this key is hidden from the terms and earns no bonus. A potential still telescopes:
# the next step that it sees is charged the last value that it took.
UNSCORED = "unscored_step"
INNER_REWARD = "rewardsmith_inner_reward"  # where the reward inside the env's wrappers is logged
FIX_TERM = "fix"  # the term that pays what a fix changes
SUCCESS_KEYS = ("is_success", "success")  # where envs usually report success


def with_rewards(info: Info, reward: float, bonuses: dict[str, float]) -> Info:
    """Return one env's `info` with its reward's parts. Shaping further in keeps its task reward and its terms."""
    if "reward_terms" not in info:
        return {**info, "task_reward": reward, "reward_terms": bonuses}
    return {**info, **reward_parts(info, reward, bonuses)}


def reward_parts(info: Info, reward: Any, bonuses: dict[str, Any]) -> Info:
    """Return the entries that `with_rewards` sets, for numbers or for arrays."""
    if "reward_terms" not in info:
        return {"task_reward": reward, "reward_terms": bonuses}
    inner = info["reward_terms"]
    terms = inner | {name: inner.get(name, 0.0) + bonuses[name] for name in bonuses}
    return {"task_reward": info.get("task_reward", reward), "reward_terms": terms}


def shaped_reward(info: Info, added: Iterable[str]) -> float:
    """Return what a shaped env paid, given the names of the terms that it adds. Any others are the env's own."""
    terms = info["reward_terms"]
    return info["task_reward"] + sum([terms.get(name, 0.0) for name in added])


def reset_needed() -> RewardsmithError:
    """Return the error for a step whose starting observation the terms never saw."""
    return RewardsmithError("The shaped env has not been reset. Call reset() on it, after rs.shape, before step().")
