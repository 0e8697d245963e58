"""A callback that watches task and shaped return during training."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from rewardsmith.audit.runs.monitor import RewardMonitor
from rewardsmith.audit.runs.trend import Alarm as Alarm
from rewardsmith.audit.runs.trend import RewardHackingWarning as RewardHackingWarning
from rewardsmith.core.observations import unstack
from rewardsmith.core.types import Batch, Obs
from rewardsmith.gymtools.info_keys import shaped_reward
from rewardsmith.shaping.sb3.checks import inner_normalizers, shape_first
from rewardsmith.shaping.sb3.vec_env import env_assumptions


class ShapingMonitor(BaseCallback):
    """Logs task and shaped return side by side, and warns when the agent earns the second in place of the first.

    It logs `shaping/task_return`, `shaping/shaped_return`, `shaping/terms/<name>` and `shaping/alarm`, as
    undiscounted means over the last `window` episodes. The alarm is that of `rs.RewardMonitor`, at the learner's
    discount. Terms of `rs.shape` that keep the optimal policy do not count towards it.

    Args:
        window: How many episodes are averaged.
        stop: Whether an alarm also ends training.
        success: With `task_terms`, `score` and `terms`, as for `rs.audit`. By default the task is the reward inside
            `rs.shape`, or else `info["is_success"]` or `info["success"]`.

    Attributes:
        alarm: The first alarm, or `None`.
    """

    def __init__(
        self,
        window: int = 50,
        *,
        stop: bool = False,
        success: Any = None,
        task_terms: str | Sequence[str] | None = None,
        score: str | None = None,
        terms: Any = None,
    ) -> None:
        super().__init__()
        self._naming = {"success": success, "task_terms": task_terms, "score": score, "terms": terms}
        self._monitor = RewardMonitor(window, **self._naming)
        self.window, self.stop = self._monitor.window, stop
        self.alarm: Alarm | None = None
        self._envs = 0

    def _on_training_start(self) -> None:
        env, model = self.training_env, self.model
        if any(normalizer.norm_reward for _, normalizer in inner_normalizers(env)):
            raise shape_first("Outside VecNormalize the task's reward is rescaled as it runs, so returns would drift.")
        self._normalizer = model.get_vec_normalize_env()
        self._obs = self._raw(model._last_obs)
        if env.num_envs != self._envs:
            terms, self._envs = env_assumptions(env), env.num_envs
            self._added = added = list(dict.fromkeys(term.name for term in terms))
            bootstraps = getattr(getattr(model, "replay_buffer", None), "handle_timeout_termination", True)
            gamma, time_limit = getattr(model, "gamma", 1.0), "bootstrap" if bootstraps else "end"
            self._monitor = RewardMonitor(self.window, **self._naming, gamma=gamma, time_limit=time_limit)
            self._monitor.know_shaping(added, set(added) - {t.name for t in terms if not t.keeps_optimal_policy})
        elif self.locals.get("reset_num_timesteps", True):
            self._monitor.reset()
        self._steps_unseen = model.num_timesteps - self._monitor.steps

    def _on_step(self) -> bool:
        infos, dones = self.locals["infos"], np.asarray(self.locals["dones"])
        if self._added and "task_reward" in infos[0]:  # whatever a wrapper further out does to the reward
            rewards = [shaped_reward(info, self._added) for info in infos]
        else:
            is_scaled = self._normalizer and self._normalizer.norm_reward
            rewards = self._normalizer.old_reward if is_scaled else self.locals["rewards"]
        obs, self._obs = self._obs, self._raw(self.locals.get("new_obs", self._obs))
        reached = self._reached(dones) if self._monitor.calls_functions else None
        if self._envs == 1:  # plain numbers cost less than arrays of one
            done, info = bool(dones[0]), infos[0]
            cut_off = done and info.get("TimeLimit.truncated", False)
            self._monitor.step(
                rewards[0], done and not cut_off, cut_off, info, obs=obs, next_obs=reached and reached[0]
            )
        elif np.count_nonzero(dones):
            truncated = dones & [info.get("TimeLimit.truncated", False) for info in infos]
            self._monitor.step(rewards, dones & ~truncated, truncated, infos, obs=obs, next_obs=reached)
        else:
            self._monitor.step(rewards, dones, dones, infos, obs=obs, next_obs=reached)
        if self.alarm or not (alarm := self._monitor.alarm):
            return True
        self.alarm = replace(alarm, step=self.num_timesteps, step_before=alarm.step_before + self._steps_unseen)
        self._on_rollout_end()
        return not self.stop

    def _on_rollout_end(self) -> None:
        for name, value in self._monitor.figures().items():
            self.logger.record(f"shaping/{name}", value)

    def _raw(self, obs: Batch) -> Batch:
        return self._normalizer.old_obs if self._normalizer else obs

    def _reached(self, dones: np.ndarray) -> list[Obs]:
        reached = list(unstack(self._obs))
        for env in dones.nonzero()[0]:
            last = self.locals["infos"][env]["terminal_observation"]
            reached[env] = self._normalizer.unnormalize_obs(last) if self._normalizer else last
        return reached
