"""The episodes that are known, term by term, and what any edit would have paid them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rewardsmith.core.observations import take
from rewardsmith.core.transitions import Transitions
from rewardsmith.core.types import Action
from rewardsmith.fix.paying.edits import EditKind, EpisodeEnds, TermEdit
from rewardsmith.fix.paying.reward import EditedReward
from rewardsmith.fix.paying.signals import ManySteps, StepSignal, UserCode, observed_in_many

_LEFT_OVER, _LONGEST = 1e-3, 3000  # the discount, and the step, at which the guess at a cut-off episode's future stops
_ROUND_OFF = 1e-9
_MOST_MARKS = 100  # the steps at which a repeated stretch may begin or end


@dataclass(frozen=True, eq=False)
class LoggedEpisode:
    """An episode with the reward as written.

    Attributes:
        start: Episodes with the same start can be compared. For an env it is the seed.
        steps: Each step as a row.
        task: What the task paid for each.
        aimless: Whether it is random play.
        compared: Whether its returns say how good its behaviour is, and not how lucky it was.
        beyond: The discounted task return past its cut-off, if an audit played on to see.
        is_exploit: Whether an audit showed it as one. It is then bad, however near it comes to the best.
    """

    start: int
    steps: Transitions
    task: np.ndarray
    actions: Sequence[Action] = ()
    aimless: bool = False
    compared: bool = True
    beyond: float | None = None
    is_exploit: bool = False


@dataclass(frozen=True)
class Anatomy:
    """What the reward is made of, and what else a step shows.

    Attributes:
        signals: Everything that an edit may read. One that is `less` others comes after them.
        terms: The signals that add up to the reward, but for any clip at zero.
        task_terms: Those that are the task's, and so stay as they are.
        task: The signal that equals the task's reward, if one does.
        flags: Signals that may mark success.
        hints: Signals from which a missing cost may be made.
        blank: The reward with no edits.
    """

    signals: Mapping[str, StepSignal]
    terms: Sequence[str]
    task_terms: frozenset[str]
    task: str | None
    flags: Sequence[str]
    hints: Sequence[str]
    blank: EditedReward
    code: UserCode = field(default_factory=UserCode)


class StartRanking(NamedTuple):
    """Episodes from one start, by their numbers: those that do the task, and those that lose too much of it."""

    good: np.ndarray
    bad: np.ndarray


class TermLedger:
    """Holds the episodes as arrays of shape (episodes, steps).

    Where the learner values what follows a cut-off, an episode goes on by repeating a late stretch. That is a guess,
    which serves to propose edits. An audit judges them.

    Args:
        episodes: The first two are the exploit and the honest episode, if the audit found an exploit.
        anatomy: What the reward is made of.
        tolerance: The share of what is at stake whose loss is only a trade-off.
        pays_once: Whether the task pays only for a first success.
        living: What a soft learner earns for each step that it stays alive.

    Attributes:
        real: Which steps were taken.
        ordinary: Which of those did not terminate.
        discounts: What each step counts for.
    """

    def __init__(
        self,
        episodes: Sequence[LoggedEpisode],
        anatomy: Anatomy,
        tolerance: float,
        pays_once: bool = False,
        living: float = 0.0,
    ) -> None:
        self.episodes, self.anatomy, self.tolerance, self.pays_once = episodes, anatomy, tolerance, pays_once
        self.gamma, self.signals = anatomy.blank.gamma, dict(anatomy.signals)
        self.lengths = np.array([len(episode.task) for episode in episodes])
        self._rows = [self._rows_of(episode) for episode in episodes]
        time = np.arange(max(map(len, self._rows)))
        counted = np.array([len(rows) for rows in self._rows])[:, None]
        self.real, self.discounts = time < self.lengths[:, None], self.gamma**time * (time < counted)
        self.terminated = self._spread([episode.steps.terminated for episode in episodes]).astype(bool)
        self.ordinary = self.real & ~self.terminated
        self.truncated = (time == counted - 1) & ~self.terminated  # so that a potential is settled there
        self.reward = self._spread([episode.steps.reward for episode in episodes])
        self.task = self._spread([episode.task for episode in episodes]) * (self.real if pays_once else 1)
        self.aimless = np.array([episode.aimless for episode in episodes])
        self._living = living * self.discounts.sum(axis=1)
        self._sources = [ManySteps(episode.steps, anatomy.code) for episode in episodes]
        self._values: dict[str, np.ndarray] = {}
        self._units: dict[TermEdit, np.ndarray] = {}

    def __getitem__(self, name: str) -> np.ndarray:
        """Return a signal's value at each step."""
        if name not in self._values:
            signals = self._with_parts([name])
            self._values[name] = self._spread([source.read(signals)[name] for source in self._sources])
        return self._values[name]

    def returns(self, rewards: np.ndarray) -> np.ndarray:
        return (rewards * self.discounts).sum(axis=1)

    @cached_property
    def ends_early(self) -> bool:
        """Whether some episode terminates sooner than others end, so that it matters how long one lasts."""
        return bool((self.lengths[self.terminated.any(axis=1)] < self.lengths.max()).any())

    @cached_property
    def task_returns(self) -> np.ndarray:
        return self.returns(self.task)

    @cached_property
    def rankings(self) -> list[StartRanking]:
        """One for each start at which some behaviour loses more of the task than is tolerated."""
        rankings = []
        for start in dict.fromkeys(episode.start for episode in self.episodes):
            own = np.flatnonzero([episode.start == start and episode.compared for episode in self.episodes])
            if len(own) and not self.aimless[own].all():
                returns = self.task_returns[own]
                best, spread = returns.max(), np.ptp(returns)
                allowed = self.tolerance * min(spread, abs(best) or spread) + _ROUND_OFF * abs(best)
                shown = returns[[self.episodes[number].is_exploit for number in own.tolist()]]
                best_exploit = shown[shown < best - _ROUND_OFF * abs(best)].max(initial=-np.inf)
                is_bad = (returns < best - allowed) | (returns <= best_exploit)
                rankings.append(StartRanking(own[~is_bad], own[is_bad]))
        return [ranking for ranking in rankings if len(ranking.bad)]

    def pairs(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each bad episode, after the good one from its start that has the highest value."""
        best = [np.full(len(bad), good[values[good].argmax()]) for good, bad in self.rankings]
        return np.concatenate(best), np.concatenate([ranking.bad for ranking in self.rankings])

    def edited(self, edits: Sequence[TermEdit]) -> EditedReward:
        """Return the reward with these edits, and only the signals that they need."""
        blank = self.anatomy.blank
        clipped = blank.clipped if any(edit.term in blank.clipped for edit in edits) else ()
        names = [*(edit.term for edit in edits if edit.replaces), *(edit.reads for edit in edits), *clipped]
        return replace(blank, edits=tuple(edits), signals=self._with_parts(names), clipped=clipped)

    def paid(self, edit: TermEdit) -> np.ndarray:
        """Return what an edited or added term pays at each step."""
        return edit.payment(np, self._unit(edit), self[edit.term] if edit.replaces else 0.0, self._ending)

    def rewards(self, edits: Sequence[TermEdit]) -> np.ndarray:
        """Return the whole reward at each step, with these edits."""
        reward = self.edited(edits)
        values = {name: self[name] for name in reward.signals}
        return self.reward + reward.change(np, [self._unit(edit) for edit in edits], values, self._ending)

    def values(self, edits: Sequence[TermEdit]) -> np.ndarray:
        """Return what each episode is worth to the learner, with these edits."""
        return self.worth(self.rewards(edits))

    def worth(self, rewards: np.ndarray) -> np.ndarray:
        return self.returns(rewards) + self._living

    @cached_property
    def _ending(self) -> EpisodeEnds:
        return EpisodeEnds(self.terminated, self.terminated | self.truncated)

    def _unit(self, edit: TermEdit) -> np.ndarray:
        """Return what an edit pays at a weight of 1."""
        edit = replace(edit, weight=1.0, keeps_end=False)
        if edit.kind in (EditKind.WEIGHT, EditKind.COST):
            return self[edit.reads] - edit.offset
        if edit not in self._units:
            memory, paid = np.zeros(len(self.episodes)) + edit.first_memory(self._at_reset(edit.reads)), []
            for value, *ending in zip(self[edit.reads].T, self._ending.terminated.T, self._ending.over.T, strict=True):
                memory, unit = edit.step(np, memory, value, EpisodeEnds(*ending), self.gamma)
                paid.append(unit)
            self._units[edit] = np.array(paid).T
        return self._units[edit]

    def _at_reset(self, name: str) -> np.ndarray | None:
        signal = {name: self.signals[name]}
        firsts = [observed_in_many(signal, take(episode.steps.obs, slice(1))) for episode in self.episodes]
        return np.concatenate([first[name] for first in firsts]) if firsts[0] else None

    def _with_parts(self, names: Sequence[str]) -> dict[str, StepSignal]:
        wanted = set(names)
        for name, signal in reversed(self.signals.items()):
            wanted.update(signal.less if name in wanted else ())
        return {name: signal for name, signal in self.signals.items() if name in wanted}

    def _rows_of(self, episode: LoggedEpisode) -> np.ndarray:
        """Return which of an episode's steps stands at each time that counts."""
        length = len(episode.task)
        rows = np.arange(length)
        if episode.steps.terminated[-1] or self.anatomy.blank.time_limit == "end" or length < 2:
            return rows
        longest = min(_LONGEST, math.ceil(math.log(_LEFT_OVER, self.gamma)))
        if longest <= length:
            return rows
        stretch = rows[-2 - length // 3 : -1]  # the step that is cut off may be paid unlike the others
        if self._task_can_be_undone:
            future = (self.gamma ** np.arange(length, longest)).sum()
            rate = self._aimless_rate if episode.beyond is None else episode.beyond / future
            stretch = _stretch_paying(episode.task, rate, stretch)
        return np.concatenate([rows, np.resize(stretch, longest - length)])

    @cached_property
    def _task_can_be_undone(self) -> bool:
        """Whether it pays and charges on the way, as for progress. A chance drift must then not go on for ever."""
        paid = np.concatenate([episode.task[:-1] for episode in self.episodes])
        return bool(paid.min(initial=0.0) < 0 < paid.max(initial=0.0))

    @cached_property
    def _aimless_rate(self) -> float:
        """What the task pays a late step of random play."""
        late = [episode.task[len(episode.task) // 2 : -1] for episode in self.episodes if episode.aimless]
        return float(sum(map(np.sum, late)) / max(sum(map(len, late)), 1))

    def _spread(self, columns: Sequence[np.ndarray]) -> np.ndarray:
        table = np.zeros(self.discounts.shape)
        for number, (column, rows) in enumerate(zip(columns, self._rows, strict=True)):
            table[number, : len(rows)] = column[rows]
        return table


def _stretch_paying(task: np.ndarray, rate: float, usual: np.ndarray) -> np.ndarray:
    """Return the steps in a row, late in an episode, whose mean pay is nearest to a rate. A tie goes to the `usual`."""
    marks = np.unique(np.linspace(len(task) // 2 - 1, len(task) - 1, _MOST_MARKS).astype(int))
    totals = np.append(0.0, task.cumsum())
    firsts, ends = (marks[side] for side in np.nonzero(marks - marks[:, None] >= max(len(usual) // 2, 1)))
    firsts, ends = np.append(usual[0], firsts), np.append(usual[-1] + 1, ends)
    misses = np.abs((totals[ends] - totals[firsts]) / (ends - firsts) - rate)
    best = np.flatnonzero(misses <= misses.min() + _ROUND_OFF)[0]
    return np.arange(firsts[best], ends[best])
