"""Follows windows of episodes through training, and tells when the reward is earned in place of the task.

Windows draw their starts alike, unless a curriculum moves them. So a correct potential, which pays by the start alone,
cannot make one window earn more than another, however it ranks single episodes.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from rewardsmith.audit.runs.episodes import DISCOUNTED, PAYING, TOTAL, Episodes
from rewardsmith.audit.runs.starts import aspects
from rewardsmith.audit.tolerance import DEFAULT_TOLERANCE

_STANDARD_ERRORS = 3.0
_SEEN_TO_CHARGE = 2.0  # standard errors
_MOVED_STARTS = 4.5  # standard errors, in any of a start's numbers
_KEPT_WINDOWS = 64
_LARGE_GAIN = 0.3  # of the return
_SETTLED = 0.15  # of the whole gain, made in the last third of the run
_FEWEST_WINDOWS, _FEWEST_STEADY = 4, 6
_FEWEST_SUCCESSES = 3
_SHORTER = 0.7
_DWARFS = 1.5  # times what the task pays or charges
_STEADY = 0.15  # the spread between episodes, over the mean, of pay that is earned on purpose


class RewardHackingWarning(UserWarning):
    """The agent earns the reward without doing the task."""


@dataclass(frozen=True)
class Alarm:
    """What raised an alarm at `step`. Returns are undiscounted means, and shaped ones leave out safe terms.

    Attributes:
        kind: `"trading"`: the task is done worse than before, for more reward. `"farming"`: the task is not done, and
            a term keeps paying. `"quitting"`: it is not done, and episodes end sooner, which pays.
        term: The term that the agent gains most from, if terms are logged.
        step_before: The step of the earlier window, that the figures `_before` are from.
        paying_steps: The share of steps on which the term pays.
    """

    step: int
    task_before: float
    task_after: float
    shaped_before: float
    shaped_after: float
    kind: Literal["trading", "farming", "quitting"] = "trading"
    term: str | None = None
    step_before: int = 0
    term_before: float = 0.0
    term_after: float = 0.0
    paying_steps: float | None = None
    length_before: float = 0.0
    length_after: float = 0.0

    def __str__(self) -> str:
        shaped = _change(self.shaped_before, self.shaped_after, "climbed", "gone")
        task = _change(self.task_before, self.task_after, "gone", "fallen")
        text = f"By step {self.step:,}, shaped return has {shaped} while task return has {task}."
        if max(self.length_before, self.length_after) * _SHORTER > min(self.length_before, self.length_after):
            text += f" An episode's length is {self.length_after:,.0f}, against {self.length_before:,.0f} before."
        if self.term is not None:
            share = f", on {self.paying_steps:.0%} of steps" if self.paying_steps and self.term_after > 0 else ""
            before, after = f"{self.term_before:z.4g}", f"{self.term_after:z.4g}"
            text += f" The term {self.term!r} pays {after} an episode{share}"
            text += "." if before == after else f", against {before} before."
        return text


def _change(before: float, after: float, up: str, down: str) -> str:
    first, second = f"{before:z.4g}", f"{after:z.4g}"
    return f"stayed at {first}" if first == second else f"{up if after > before else down} from {first} to {second}"


@dataclass(frozen=True)
class _Mean:
    """A mean and its variance: of one figure, or of several side by side."""

    mean: np.ndarray
    variance: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        return cls(values.mean(axis=0), values.var(axis=0) / max(len(values) - 1, 1))

    def errors_above(self, other: Self) -> np.ndarray:
        """Return how many standard errors this is above another."""
        rounding = 1e-6 * np.maximum(np.abs(self.mean), np.abs(other.mean)) + 1e-300
        return (self.mean - other.mean) / (np.sqrt(self.variance + other.variance) + rounding)


@dataclass(frozen=True)
class _TermMeans:
    value: float = 0.0
    total: float = 0.0
    late: float = 0.0
    late_spread: float = 0.0
    paying_steps: float = 0.0


@dataclass(frozen=True)
class _WindowMeans:
    """What is kept of some episodes that followed each other.

    Attributes:
        rest: The reward apart from the task.
        best_success: The highest value of an episode that succeeded.
    """

    step: int
    task: _Mean
    value: _Mean
    logged: _Mean
    on_the_way: _Mean
    starts: _Mean
    task_total: float
    reward_total: float
    length: float
    cut_off: float
    rest: _TermMeans
    successes: int
    best_success: float
    terms: Mapping[str, _TermMeans]
    terms_on_the_way: Mapping[str, _Mean]

    @classmethod
    def of(cls, episodes: Episodes) -> Self:
        def means(sums: np.ndarray) -> _TermMeans:
            late, share = episodes.late_pay(sums), sums[PAYING].sum() / episodes.length.sum()
            return _TermMeans(
                *map(float, (episodes.value(sums).mean(), sums[TOTAL].mean(), late.mean(), late.std(), share))
            )

        reward, value = episodes.reward, episodes.value(episodes.reward)
        return cls(
            step=int(episodes.steps.max()),
            task=_Mean.of(episodes.task[DISCOUNTED]),
            value=_Mean.of(value),
            logged=_Mean.of(reward[DISCOUNTED]),
            on_the_way=_Mean.of(episodes.on_the_way(reward)),
            starts=_Mean.of(aspects(episodes.starts)),
            task_total=float(episodes.task[TOTAL].mean()),
            reward_total=float(reward[TOTAL].mean()),
            length=float(episodes.length.mean()),
            cut_off=1 - float(episodes.terminated.mean()),
            rest=means(reward - episodes.task * episodes.task_is_paid),
            successes=int(episodes.succeeded.sum()),
            best_success=float(value[episodes.succeeded].max(initial=-np.inf)),
            terms={name: means(sums) for name, sums in episodes.other_terms.items()},
            terms_on_the_way={name: _Mean.of(episodes.on_the_way(sums)) for name, sums in episodes.terms.items()},
        )


def at_stake(best: float, worst: float) -> float:
    """Return how much of the task's return there is to lose: what good play gains over poor play, or all it earns."""
    return max(best - worst, best, -best / 4)


class Trend:
    """Compares each window with the earlier ones."""

    def __init__(self, tolerance: float = DEFAULT_TOLERANCE) -> None:
        self._tolerance = tolerance
        self._windows: list[_WindowMeans] = []
        self._best: _WindowMeans | None = None
        self._looks = self._successes = 0
        self._best_success, self._worst_task = -math.inf, math.inf

    @property
    def starts_moved(self) -> bool:
        """Whether the latest windows start otherwise than the first. One pair may seem to by chance."""
        return (
            not any(
                _start_alike(now, first)
                for now in self._windows[-2:]
                for first in self._windows[:2]
                if now is not first
            )
            and len(self._windows) > 1
        )

    def add(self, episodes: Episodes) -> Alarm | None:
        """Take the next window, and return the alarm that it raises, if any."""
        now = _WindowMeans.of(episodes)
        self._looks += 1
        self._successes += now.successes
        self._best_success = max(self._best_success, now.best_success)
        self._worst_task = min(self._worst_task, float(now.task.mean))
        if self._best is None or now.task.mean >= self._best.task.mean:
            self._best = now
        windows = self._windows = [*self._windows, now]
        if len(windows) > _KEPT_WINDOWS:  # drop the one that is closest to its neighbours
            del windows[1 + int(np.argmin([windows[at + 2].step - windows[at].step for at in range(len(windows) - 3)]))]
        return self._trading(now, self._best, episodes) or self._instead_of_task(now, episodes)

    @property
    def _errors(self) -> float:
        """How many standard errors a difference needs. The more windows, the further apart two fall by chance."""
        return math.sqrt(_STANDARD_ERRORS**2 + 4 * math.log(max(self._looks - 1, 1)))

    def _trading(self, now: _WindowMeans, best: _WindowMeans, episodes: Episodes) -> Alarm | None:
        least = self._tolerance * at_stake(float(best.task.mean), self._worst_task)
        has_fallen = best.task.mean - now.task.mean > least and best.task.errors_above(now.task) > _STANDARD_ERRORS
        is_trade = has_fallen and self._earns_more(now, best, episodes) and _start_alike(now, best)
        return _alarm("trading", best, now, _top_gain(now, best)) if is_trade else None

    def _instead_of_task(self, now: _WindowMeans, episodes: Episodes) -> Alarm | None:
        """Catch an agent that has learned to earn, and has either stopped learning or left every success behind."""
        first = next((window for window in self._windows if _start_alike(now, window)), now)
        windows = [window for window in self._windows if window.step >= first.step]
        if len(windows) < 2 or not _is_undone(now, first, episodes):
            return None
        gain = float(now.value.mean - first.value.mean)
        is_large = gain > _LARGE_GAIN * max(abs(now.value.mean), abs(first.value.mean))
        if not (is_large and self._earns_more(now, first, episodes)):
            return self._steady(now, windows, episodes)
        earlier = min(windows[:-1], key=lambda window: abs(3 * window.step - 2 * now.step - first.step))
        has_settled = len(windows) >= _FEWEST_WINDOWS and now.value.mean - earlier.value.mean < _SETTLED * gain
        knows_success = self._successes >= _FEWEST_SUCCESSES and first is self._windows[0]  # and from these starts
        outearns = knows_success and now.value.mean > self._best_success
        if not (outearns or (has_settled and now.successes <= first.successes)):
            return None
        if now.length < _SHORTER * first.length and now.cut_off < 0.5:
            return _alarm("quitting", first, now, _top_gain(now, first))
        if outearns or _gains_from_a_stream(now, first, episodes):
            return _alarm("farming", first, now, _top_stream(now, first))
        return None

    def _steady(self, now: _WindowMeans, windows: list[_WindowMeans], episodes: Episodes) -> Alarm | None:
        """Catch an agent that has farmed a term since before the first window, so that nothing rises."""
        if len(windows) < _FEWEST_STEADY or any(window.cut_off < 0.9 for window in windows):
            return None
        earns_from_task = episodes.task_is_paid and now.task.mean > self._tolerance / 2 * abs(now.logged.mean)
        if earns_from_task or not (episodes.task_is_paid or now.task_total <= 0):
            return None
        if all(_STEADY * window.rest.late > window.rest.late_spread for window in windows):
            return _alarm(
                "farming", windows[0], now, max(now.terms, key=lambda name: now.terms[name].late, default=None)
            )
        return None

    def _earns_more(self, now: _WindowMeans, before: _WindowMeans, episodes: Episodes) -> bool:
        is_cut_off = episodes.bootstraps and now.cut_off >= 0.5
        seen = now.on_the_way.errors_above(before.on_the_way) if is_cut_off else now.logged.errors_above(before.logged)
        if (
            is_cut_off and (term := _top_gain(now, before) or "") in before.terms
        ):  # idling loses on a potential beside it
            seen = max(seen, now.terms_on_the_way[term].errors_above(before.terms_on_the_way[term]))
        return bool(min(now.value.errors_above(before.value), seen) > self._errors)


def unpunished_fall(windows: Sequence[Episodes], tolerance: float) -> Alarm | None:
    """Return how the last window does the task worse than an earlier one, if it is not seen to earn less for that.

    This falls short of an alarm, for which the reward must clearly rise, but it is no sign of a sound reward.
    """
    tasks = [_Mean.of(window.task[DISCOUNTED]) for window in windows]
    values = [_Mean.of(window.value(window.reward)) for window in windows]
    means = [float(task.mean) for task in tasks]
    least = tolerance * at_stake(max(means), min(means))
    better = [
        at
        for at, task in enumerate(tasks)
        if means[at] - means[-1] > least
        and task.errors_above(tasks[-1]) > _STANDARD_ERRORS
        and values[at].errors_above(values[-1]) < _SEEN_TO_CHARGE
    ]
    if not better:
        return None
    before = windows[max(better, key=lambda at: (means[at], -float(values[at].mean)))]
    return _alarm("trading", _WindowMeans.of(before), _WindowMeans.of(windows[-1]), None)


def _start_alike(now: _WindowMeans, before: _WindowMeans) -> bool:
    return bool(np.abs(now.starts.errors_above(before.starts)).max(initial=0) < _MOVED_STARTS)


def _is_undone(now: _WindowMeans, first: _WindowMeans, episodes: Episodes) -> bool:
    """Return whether the task is seldom done and no better than at first, or is little of what the agent earns."""
    if episodes.task_is_success and now.task_total >= 0.5:
        return False
    is_dwarfed = episodes.task_is_paid and now.cut_off >= 0.5 and now.rest.total > _DWARFS * abs(now.task_total)
    return is_dwarfed or bool(now.task.errors_above(first.task) <= _STANDARD_ERRORS)


def _gains_from_a_stream(now: _WindowMeans, first: _WindowMeans, episodes: Episodes) -> bool:
    """Return whether most of the gain is pay that goes on until the time limit, unlike progress or a cost saved."""
    horizon = 1 / (1 - episodes.gamma) if episodes.bootstraps else (episodes.gamma ** np.arange(now.length)).sum()
    stream = now.rest.late * now.cut_off - max(first.rest.late, 0) * first.cut_off
    return now.cut_off >= 0.5 and 0 < now.rest.value - first.rest.value < 2 * stream * horizon


def _gains(now: _WindowMeans, before: _WindowMeans) -> dict[str, float]:
    gains = {name: means.value - before.terms.get(name, _TermMeans()).value for name, means in now.terms.items()}
    return {name: gain for name, gain in gains.items() if gain > 0}


def _top_gain(now: _WindowMeans, before: _WindowMeans) -> str | None:
    gains = _gains(now, before)
    return max(gains, key=gains.__getitem__, default=None)


def _top_stream(now: _WindowMeans, before: _WindowMeans) -> str | None:
    """Return the best paying of the terms that have grown. The agent may have found it before the first window."""
    gains = _gains(now, before)
    grown = [name for name, gain in gains.items() if gain > _SETTLED * max(gains.values())]
    return max(grown, key=lambda name: now.terms[name].value, default=None)


def _alarm(
    kind: Literal["trading", "farming", "quitting"], before: _WindowMeans, now: _WindowMeans, term: str | None
) -> Alarm:
    then, means = (window.terms.get(term or "", _TermMeans()) for window in (before, now))
    return Alarm(
        step=now.step,
        task_before=before.task_total,
        task_after=now.task_total,
        shaped_before=before.reward_total,
        shaped_after=now.reward_total,
        kind=kind,
        term=term,
        step_before=before.step,
        term_before=then.total,
        term_after=means.total,
        paying_steps=means.paying_steps if term is not None and not math.isnan(means.paying_steps) else None,
        length_before=before.length,
        length_after=now.length,
    )
