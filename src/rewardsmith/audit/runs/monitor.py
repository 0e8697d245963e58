"""`rs.RewardMonitor`, the live alarm for any training loop."""

import warnings
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rewardsmith.audit.runs.episodes import TOTAL, Episodes, joined
from rewardsmith.audit.runs.naming import TaskNaming
from rewardsmith.audit.runs.sinks import StepSink
from rewardsmith.audit.runs.tally import Tally
from rewardsmith.audit.runs.trend import Alarm, RewardHackingWarning, Trend
from rewardsmith.audit.task.terms import Terms
from rewardsmith.core.errors import check_count, check_gamma, check_time_limit


class RewardMonitor(StepSink):
    """Warns when the agent earns the reward in place of doing the task, and names the term that pays for it.

    Feed it with `step`, or have `watch` wrap the env. The task and the terms are named as for `rs.audit`.

    An alarm for farming or quitting waits until the reward has stopped rising, or has passed that of every success.
    Give `step` the observation, so that windows are not compared across a curriculum's starts.

    Args:
        window: How many episodes are compared at a time. A window also waits for one from each env.
        gamma: Your learner's discount.
        time_limit: `"bootstrap"` or `"end"`, as for `rs.audit`.

    Attributes:
        alarm: The first alarm, or `None`. It also issues a `RewardHackingWarning`.
    """

    def __init__(
        self,
        window: int = 50,
        *,
        success: Any = None,
        task_terms: str | Sequence[str] | None = None,
        score: str | None = None,
        terms: Terms | None = None,
        gamma: float = 0.99,
        time_limit: str = "bootstrap",
    ) -> None:
        super().__init__(TaskNaming.of(success, task_terms, score, terms), keeps_obs=False)
        self.window = check_count(window, "window", minimum=2)
        self.alarm: Alarm | None = None
        self._learner = check_gamma(gamma), check_time_limit(time_limit) == "bootstrap" and gamma < 1
        self._tally, self._trend = Tally(self._naming, *self._learner), Trend()
        self._safe: Collection[str] = ()
        self._waiting: list[Episodes] = []  # for the next window
        self._envs_heard: set[int] = set()
        self._ends_wanted = 1  # the first episode shows whether the task is logged
        self._recent: Episodes | None = None

    @property
    def steps(self) -> int:
        """How many steps it has been given."""
        return self._tally.steps + self._buffer.rows

    def know_shaping(self, added: Sequence[str], safe: Collection[str]) -> None:
        """Before the first step, learn which terms `rs.shape` adds, and which of those cannot be gamed."""
        self._naming, self._safe = self._naming.with_added(added), safe
        self._tally = Tally(self._naming, *self._learner)

    def step(self, *results: Any, **details: Any) -> None:
        super().step(*results, **details)
        if self._buffer.ends >= self._ends_wanted:
            self._drain()

    def figures(self) -> dict[str, float]:
        """Return the undiscounted means of the last `window` episodes, and whether there is an alarm, to be logged."""
        if self._buffer.ends:
            self._drain()
        if self._recent is None:
            return {}
        figures = {"task_return": self._recent.task, "shaped_return": self._recent.reward}
        figures |= {f"terms/{name}": sums for name, sums in self._recent.terms.items()}
        return {name: float(sums[TOTAL].mean()) for name, sums in figures.items()} | {"alarm": int(bool(self.alarm))}

    def _drain(self) -> None:
        block = self._buffer.take()
        if not (finished := block and self._tally.add(block, self._buffer.envs)):
            return
        episodes, envs = finished
        self._recent = joined([episodes] if self._recent is None else [self._recent, episodes])[-self.window :]
        if self.alarm:
            self._ends_wanted = self.window
            return
        self._waiting.append(episodes)
        self._envs_heard.update(envs.tolist())
        count = sum(map(len, self._waiting))
        # Short episodes end first, so a window without one from each env would hold too many of those.
        self._ends_wanted = max(self.window - count, self._buffer.envs - len(self._envs_heard))
        if self._ends_wanted <= 0 or count >= 100 * max(self.window, self._buffer.envs):
            self.alarm = self._trend.add(self._gameable(joined(self._waiting)))
            self._waiting, self._envs_heard, self._ends_wanted = [], set(), self.window
            if self.alarm:
                advice = "The agent may be gaming the reward: run rs.audit on the env."
                warnings.warn(f"{self.alarm} {advice}", RewardHackingWarning, stacklevel=3)

    def _gameable(self, episodes: Episodes) -> Episodes:
        safe = [sums for name, sums in episodes.terms.items() if name in self._safe]
        terms = {name: sums for name, sums in episodes.terms.items() if name not in self._safe}
        return replace(episodes, reward=episodes.reward - np.sum(safe, axis=0), terms=terms)
