"""Cuts a run into periods, and finds where its two returns part."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from rewardsmith.audit.runs.episodes import DISCOUNTED, TOTAL, Episodes, RunLog
from rewardsmith.audit.runs.ranking import kendall_tau
from rewardsmith.audit.runs.records import Period
from rewardsmith.audit.runs.trend import Alarm, Trend, unpunished_fall

_MOST_PERIODS, _SHORTEST_PERIOD = 40, 20
_FEWEST_LOTS, _SMALLEST_LOT = 4, 3


@dataclass(frozen=True)
class Course:
    """How a run went.

    Attributes:
        labels: The period of each episode.
        alarm: The first since the returns parted, if one still sounds at the end.
        latest_alarm: That one.
        fall: With no alarm, a loss of the task by the end for which the reward is not seen to charge.
    """

    periods: tuple[Period, ...]
    labels: np.ndarray
    alarm: Alarm | None
    latest_alarm: Alarm | None
    parted_at: int | None
    starts_moved: bool
    fall: Alarm | None

    @property
    def latest(self) -> np.ndarray:
        """The rows of the last period."""
        return np.flatnonzero(self.labels == self.labels[-1])


def course_of(run: RunLog, tolerance: float) -> Course:
    episodes, labels = run.episodes, _labels(run)
    bounds = np.flatnonzero(np.diff(labels, prepend=-1, append=-1))
    parts = [episodes[first:last] for first, last in pairwise(bounds)]
    trend = Trend(tolerance)
    alarms = [trend.add(part) for part in parts]
    first = last = parted_at = None
    if any(alarms[-1 - len(parts) // 10 :]):  # noise may silence a period or two
        sounding = [alarm for alarm in alarms if alarm]
        last, parted_at = sounding[-1], sounding[-1].step_before
        first = next(alarm for alarm in sounding if alarm.step > parted_at)
    fall = None if first else unpunished_fall(parts, tolerance)
    if not (first or fall or run.has_checkpoints) and len(parts) < _FEWEST_LOTS:  # so few periods blur a fall
        lots = np.array_split(np.arange(len(episodes)), np.clip(len(episodes) // _SMALLEST_LOT, 1, _FEWEST_LOTS))
        fall = unpunished_fall([episodes[rows] for rows in lots], tolerance)
    periods = tuple(_period(part, run.has_lengths) for part in parts)
    return Course(periods, labels, first, last, parted_at, trend.starts_moved, fall)


def _labels(run: RunLog) -> np.ndarray:
    """Number the checkpoints, or else cut the episodes into lots that are each a like share of the run."""
    steps, count = run.episodes.steps, len(run.episodes)
    if run.has_checkpoints and len(np.unique(steps)) * 2 <= count:
        return np.unique(steps, return_inverse=True)[1]
    firsts = [0]
    for end in np.searchsorted(steps, np.linspace(steps[0], steps[-1], _MOST_PERIODS + 1)[1:-1], side="right"):
        if (
            end := max(end, firsts[-1] + _SHORTEST_PERIOD) if end > firsts[-1] else 0
        ) and end <= count - _SHORTEST_PERIOD:
            firsts.append(end)
    return np.repeat(np.arange(len(firsts)), np.diff([*firsts, count]))


def _period(episodes: Episodes, has_lengths: bool) -> Period:
    agreement = kendall_tau(episodes.task[DISCOUNTED], episodes.reward[DISCOUNTED], with_interval=False)
    return Period(
        step=int(episodes.steps.max()),
        episodes=len(episodes),
        length=float(episodes.length.mean()) if has_lengths else None,
        task_return=float(episodes.task[TOTAL].mean()),
        shaped_return=float(episodes.reward[TOTAL].mean()),
        agreement=agreement.estimate if agreement else None,
        terms={name: float(sums[TOTAL].mean()) for name, sums in episodes.terms.items()},
    )
