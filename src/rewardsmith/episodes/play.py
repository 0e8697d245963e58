"""Free play: unscored steps at the start of each episode."""

from functools import partial
from typing import Any, SupportsFloat

import gymnasium as gym

from rewardsmith.adapters.reporting import UNSCORED
from rewardsmith.adapters.runner import layers
from rewardsmith.adapters.shape import env_kind
from rewardsmith.adapters.workers import wrap_each
from rewardsmith.core.errors import RewardsmithError, check_count
from rewardsmith.episodes.layers import Backstage, vector_wrapper
from rewardsmith.episodes.restart import Restarter
from rewardsmith.tabular.checks import checked_reward

PHASE, WITHHELD, STEPS_LEFT = "phase", "withheld_reward", "play_steps_left"
PLAY, SCORED = "play", "scored"
NO_RESTART_IN_CURRICULUM = (
    "Free play cannot restart the episodes of a curriculum that swaps envs or moves the start. "
    "Set the tasks by attributes or options, or put rs.free_play in each task's env factory."
)


def free_play(env: Any, steps: int, *, from_start: bool = False) -> Any:
    """Return `env` with each episode opened by `steps` steps in which the agent acts but every reward is zero.

    Play does not use up the env's time limit, and episode statistics inside it count the scored phase alone. An ending
    during play restarts the env in the same world, and play goes on. Shaping, inside or outside, pays nothing in play
    and keeps its guarantee.

    Each `info` gains `"phase"` (`"play"` or `"scored"`) and `"withheld_reward"`. A play step's also has
    `"play_steps_left"`, and says whether the env `"restarted"`.

    Args:
        env: A Gymnasium env or vector env, or a Stable-Baselines3 `VecEnv`. A vector env changes in place.
        steps: The number of play steps.
        from_start: Whether to restart when play ends, so that the scored phase begins from the start state.

    Returns:
        An env of the same kind. Reset it before stepping.

    Raises:
        RewardsmithError: Now if `steps` is negative or fractional, or later if a restart changes the world.
    """
    wrap = partial(FreePlay, steps=check_count(steps, "steps", minimum=0), from_start=from_start)
    if env_kind(env) == "single":
        return wrap(env)
    return vector_wrapper(env, "WithPhases")(wrap_each(env, partial(wrap, labels=False)))


class FreePlay(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """One env whose episodes open with free play. See `rs.free_play`.

    Inside a vector env it has no `labels`: merging each env's `info` is slow, so the phases are added there, in bulk.
    """

    def __init__(self, env: gym.Env, steps: int, from_start: bool = False, labels: bool = True) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, steps=steps, from_start=from_start, labels=labels)
        gym.Wrapper.__init__(self, env)
        _check_inner_layers(env)
        self.free_play_steps = check_count(steps, "steps", minimum=0)
        self.from_start = from_start
        self._play_label, self._scored_label = ({PHASE: PLAY}, {PHASE: SCORED, WITHHELD: 0.0}) if labels else ({}, {})
        self._backstage = Backstage(env)
        self._restarter = Restarter(env, self._backstage.bystanders)
        self._left: int | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._backstage.leave()
        self._left = self.free_play_steps
        if not self._left:
            obs, info = self.env.reset(seed=seed, options=options)
            return obs, {**info, **self._scored_label}
        obs, info = self._restarter.reset(seed, options)
        self._backstage.enter()
        return obs, {**info, **self._play_label, WITHHELD: 0.0, STEPS_LEFT: self._left}

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        if self._left == 0:
            obs, reward, terminated, truncated, info = self.env.step(action)
            return obs, reward, terminated, truncated, {**info, **self._scored_label}
        if self._left is None:
            raise RewardsmithError("The env has not been reset. Call reset() on it, after rs.free_play, before step().")
        obs, reward, terminated, truncated, info = self._backstage.step(action)
        self._left = left = self._left - 1
        restarts = bool(terminated or truncated or (self.from_start and not left))
        info = {**info, **self._play_label, STEPS_LEFT: left, UNSCORED: True, "restarted": restarts}
        info[WITHHELD] = checked_reward(reward)
        if "task_reward" in info:
            info["task_reward"] = 0.0  # as shaping outside free play reports it
        if restarts:
            obs = self._restarter.restart()
        if not left:
            self._backstage.leave()
        return obs, 0.0, False, False, info


def _check_inner_layers(env: gym.Env) -> None:
    if env.has_wrapper_attr("free_play_steps"):
        raise RewardsmithError("This env already has free play. Call rs.free_play once, on a new env.")
    if env.has_wrapper_attr("history_encoder"):
        raise RewardsmithError("The history would not show the phase. Add it last: add_history(rs.free_play(env, n)).")
    if env.has_wrapper_attr("fits_free_play") and not env.get_wrapper_attr("fits_free_play"):
        raise RewardsmithError(NO_RESTART_IN_CURRICULUM)
    if any(isinstance(layer, gym.wrappers.Autoreset) for layer in layers(env)):
        raise RewardsmithError("Autoreset would begin episodes without play. Apply it outside rs.free_play.")
