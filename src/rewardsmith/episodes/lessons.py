"""Puts a curriculum to work in envs, and scores agents on its final task."""

import multiprocessing
import os
import warnings
from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from rewardsmith.adapters.reporting import UNSCORED
from rewardsmith.adapters.shape import env_kind
from rewardsmith.adapters.workers import call_each, has_workers, wrap_each
from rewardsmith.core.errors import RewardsmithError
from rewardsmith.episodes.curriculum import Curriculum
from rewardsmith.episodes.layers import vector_wrapper, wrapper_generator
from rewardsmith.episodes.play import NO_RESTART_IN_CURRICULUM
from rewardsmith.tabular.checks import checked_reward

Success = str | float | Callable[[Any, dict[str, Any]], Any] | None
_FLAGS = ("is_success", "success")
_EPISODES_TO_FIND_KEY = 100


def teach(env: Any, curriculum: Curriculum, *, success: Success = None) -> Any:
    """Return `env` with each episode's task chosen by `curriculum`, which learns from how the episodes go.

    All the envs of a vector env share the one curriculum, in this process or in workers. `info["curriculum_task"]`
    holds the task's number, and an episode's last `info` has `"curriculum_success"`.

    Args:
        env: A Gymnasium env or vector env, or a Stable-Baselines3 `VecEnv`.
        curriculum: The live curriculum. Keep it, to follow its progress and to save it.
        success: What makes an episode a success: an `info` key that is true at some step, a function `(obs, info)`
            that is, or a number that the task's return must reach. Shaping never counts towards that return. The
            default is the key `"is_success"` or `"success"`.
    """
    _check_call(curriculum, success)
    if env_kind(env) == "single" or not has_workers(env):
        return wrap_each(env, partial(Lessons, curriculum=curriculum, success=success))
    wrap_each(env, partial(Lessons, curriculum=curriculum, success=success, weights=curriculum.weights()))
    return vector_wrapper(env, "WithRelay")(env, Relay(env, curriculum))


def final_task(env: Any, curriculum: Curriculum, *, success: Success = None) -> Any:
    """Return a new `env` fixed on the curriculum's last task, for evaluation. Its episodes move no curriculum."""
    _check_call(curriculum, success)
    last = np.arange(len(curriculum.tasks)) == len(curriculum.tasks) - 1
    return wrap_each(env, partial(Lessons, curriculum=curriculum, success=success, weights=last))


class Lessons(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """One env that follows a curriculum. With `weights` it draws by those, and leaves the recording to others."""

    def __init__(self, env: gym.Env, curriculum: Curriculum, success: Success, weights: Any = None) -> None:
        arguments = {"curriculum": curriculum, "success": success, "weights": weights}
        gym.utils.RecordConstructorArgs.__init__(self, _disable_deepcopy=True, **arguments)
        gym.Wrapper.__init__(self, env)
        if env.has_wrapper_attr("curriculum"):
            raise RewardsmithError("This env already follows a curriculum. Make a new env, such as for evaluation.")
        self.curriculum = curriculum
        self._starter = curriculum.starter(self)
        self.fits_free_play = self._starter.fits_free_play
        if env.has_wrapper_attr("free_play_steps") and not self.fits_free_play:
            raise RewardsmithError(NO_RESTART_IN_CURRICULUM)
        self._judge = _Judge(success)
        self._weights = weights
        self._generator = wrapper_generator(self, None)
        self._task = self._ticket = 0
        self._result: tuple[int, bool] | None = None
        self._paused = False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if not self._paused:
            self._choose_task(seed)
        obs, info = self._starter.start(self._task, self._generator, seed, options)
        return obs, {**info, "curriculum_task": self._task}

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        info = {**info, "curriculum_task": self._task}
        if not (self._paused or info.get(UNSCORED)):
            self._judge.see(obs, reward, info)
            if terminated or truncated:
                info["curriculum_success"] = success = self._judge.verdict()
                self._result = self._task, success
                if self._ticket:
                    self.curriculum.finish(self._ticket, *self._result)
                    self._ticket = 0
        return obs, reward, terminated, truncated, info

    def close(self) -> None:
        self._starter.close()
        super().close()

    def pause(self) -> None:
        """Keep the task through resets, and count no step, until `resume`."""
        self._paused = True

    def resume(self) -> None:
        """Go on with the paused episode."""
        self._paused = False

    def exchange_lessons(self, weights: np.ndarray) -> tuple[int, bool] | None:
        """Take new weights, and return the task and success of the last finished episode."""
        self._weights = weights
        return self._result

    def _choose_task(self, seed: int | None) -> None:
        if seed is not None:
            self._generator = wrapper_generator(self, seed)
        if self._weights is None:
            _check_process(self.curriculum)
            self._ticket = self._ticket or self.curriculum.begin()
        totals = np.cumsum(self.curriculum.weights() if self._weights is None else self._weights)
        self._task = int(totals.searchsorted(self._generator.random() * totals[-1], side="right"))
        self._judge.begin()


class Relay:
    """Carries results from a vector env's workers to the curriculum, and its weights back."""

    def __init__(self, env: Any, curriculum: Curriculum) -> None:
        self.curriculum = curriculum
        self._env = env
        self._tickets: list[int] = []

    def before_reset(self) -> None:
        """Send the weights, which `load_state` may have changed."""
        self._tickets = self._tickets or [self.curriculum.begin() for _ in range(self._env.num_envs)]
        call_each(self._env, "exchange_lessons", self.curriculum.weights())

    def after_step(self, dones: np.ndarray) -> None:
        """Record the episodes that just ended."""
        if not dones.any():
            return
        weights = self.curriculum.weights()
        results = call_each(self._env, "exchange_lessons", weights)
        for index in np.flatnonzero(dones):
            self.curriculum.finish(self._tickets[index], *results[index])
            self._tickets[index] = self.curriculum.begin()
        if not np.array_equal(weights, self.curriculum.weights()):
            self.before_reset()


class _Judge:
    """Decides whether an episode succeeded at the task."""

    def __init__(self, success: Success) -> None:
        self._success = success
        self._keys = _FLAGS if success is None else (success,) if isinstance(success, str) else ()
        self._found_key = not self._keys
        self._episodes = 0
        self.begin()

    def begin(self) -> None:
        self._succeeded, self._return = False, 0.0

    def see(self, obs: Any, reward: SupportsFloat, info: dict[str, Any]) -> None:
        self._return += checked_reward(info.get("task_reward", reward))
        if callable(self._success):
            self._succeeded |= bool(self._success(obs, info))
        for key in self._keys:
            if key in info:
                self._found_key = True
                self._succeeded |= bool(info[key])

    def verdict(self) -> bool:
        self._episodes += 1
        if not self._found_key and self._success is None:
            raise RewardsmithError(
                'The curriculum cannot tell success: a whole episode had no info["is_success"] or info["success"]. '
                "Pass success= an info key, a function (obs, info), or the task return that counts as a success."
            )
        if not self._found_key and self._episodes == _EPISODES_TO_FIND_KEY:  # some envs set the key only on success
            warnings.warn(f"No info in {self._episodes} episodes had the success key {self._success!r}.", stacklevel=2)
        return bool(self._return >= self._success) if isinstance(self._success, Real) else self._succeeded


def _check_call(curriculum: object, success: object) -> None:
    if not isinstance(curriculum, Curriculum):
        raise RewardsmithError(f"{curriculum!r:.80} is not a curriculum. Make one, as with rs.episodes.Stages(tasks).")
    if isinstance(success, bool) or not (success is None or isinstance(success, str | Real) or callable(success)):
        raise RewardsmithError(f"success must be an info key, a function (obs, info) or a number, not {success!r:.80}.")


def _check_process(curriculum: Curriculum) -> None:
    if curriculum.process != os.getpid() and multiprocessing.current_process().daemon:
        raise RewardsmithError(
            "This worker holds a copy of the curriculum, whose progress nobody would see. Call rs.episodes.teach on "
            "the vector env rather than in its env factory, or build the curriculum in the process that trains."
        )
