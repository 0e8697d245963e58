"""Looks for episodes that do the task worse and earn more, and rules out luck and their starts as the cause.

A correct potential pays each episode by its start, so far starts both earn more and fail more. That is ruled out where
the two kinds of episode share a start. Otherwise their starts must look alike, and their pay must lie further apart
than it spreads within a kind. It does not, where it follows a distance that varies by degrees.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from rewardsmith.audit.runs.episodes import (
    DISCOUNTED,
    MOST_COMPARED,
    ActionReader,
    Episodes,
    FirstSteps,
    RunLog,
    spread_over,
)
from rewardsmith.audit.runs.play_styles import Play
from rewardsmith.audit.runs.progress import Course
from rewardsmith.audit.runs.starts import distances, start_numbers, starts_cover
from rewardsmith.audit.runs.trend import at_stake

_CHANCE = 0.01
_STANDARD_ERRORS = 3.0
_FEWEST_UNMATCHED = 6  # of each kind, to tell whether their starts differ
_MOST_JUDGED = 6000  # of each kind
_CLOSEST = 0.25  # the share of pairs that is kept
_ROUND_OFF = 1e-6


class Doubt(Enum):
    """Why a reversal is not shown to be the reward's fault. The later, the nearer it came."""

    STARTS_EXPLAIN = auto()
    TOO_FEW = auto()
    NOISY = auto()
    STARTS_DIFFER = auto()
    STARTS_UNKNOWN = auto()
    PLAYED_ALIKE = auto()
    TOTALS_ONLY = auto()
    FIRST_STEP = auto()


@dataclass(frozen=True)
class Reversal:
    """Poor episodes that earn more than honest ones, in pairs whose starts are as alike as can be.

    Attributes:
        exploits: The poor episode of each pair. The first pair is the one to show.
        count: How many poor episodes earn more than the best paid honest one.
        doubt: None if it is shown.
    """

    exploits: np.ndarray
    honest: np.ndarray
    count: int
    doubt: Doubt | None


def task_range(episodes: Episodes) -> tuple[float, float]:
    """Return the task return of the best play and of the worst. In a long log, one lucky episode does not set them."""
    ranked = np.sort(episodes.task[DISCOUNTED])
    spare = min(2, len(ranked) // 10)
    if episodes.task_is_success:
        return float(ranked[-1 - min(spare, max(episodes.succeeded.sum() - 1, 0) // 2)]), 0.0
    return float(ranked[-1 - spare]), float(ranked[spare])


def leads(poor: Episodes, honest: Episodes) -> np.ndarray:
    """Return how much more each poor episode is worth than its honest one, and how much more it was seen to earn.

    Both must be above 0, since what follows a cut-off is a guess. An episode that idles is seen to lose on a potential
    that it has not climbed, so it is also enough if the terms on which it was seen to gain outweigh all its losses.
    """
    worth, seen = _picked(_measures(poor, None) - _measures(honest, None), poor)
    if not poor.terms or poor.terms.keys() != honest.terms.keys():
        return np.array([worth, seen])
    by_term = [_picked(_measures(poor, name) - _measures(honest, name), poor) for name in poor.terms]
    gains, seen_gains = np.stack(by_term, axis=1)
    is_sure = (gains > 0) & (seen_gains > 0)
    suffice = np.where(is_sure, gains, gains.clip(max=0)).sum(axis=0) > 0
    return np.array([worth, np.where(suffice, (seen_gains * is_sure).sum(axis=0), seen)])


def stands_clear(lead: np.ndarray) -> bool:
    """Return whether some leads lie further above 0 than they spread. The fewer they are, the further they must."""
    if lead.shape[-1] < 2:
        return False
    low, middle, high = np.quantile(lead, [0.1, 0.5, 0.9], axis=-1)
    return bool(np.all(middle > max(1, 40 / (lead.shape[-1] - 1) ** 2) * (high - low)))


def find_reversal(run: RunLog, course: Course, tolerance: float) -> Reversal | None:
    """Return the strongest sign that the reward prefers doing the task poorly, if there is any."""
    episodes, found = run.episodes, []
    best, worst = task_range(episodes)
    least_loss = tolerance * at_stake(best, worst)
    for is_honest in _ways_to_be_honest(episodes, best - least_loss):
        rows = _judged(episodes, is_honest)
        contest = _Contest(episodes[rows], is_honest[rows], course.labels[rows], least_loss)
        if shown := contest.from_same_starts() or contest.from_like_starts(has_parted=course.alarm is not None):
            if contest.may_idle(shown, run.undiscounted):
                shown = replace(shown, doubt=Doubt.TOTALS_ONLY)
            elif run.left_out and _may_undo(run.left_out, episodes, rows[shown.exploits], rows[shown.honest]):
                shown = replace(shown, doubt=Doubt.FIRST_STEP)
            elif run.read_actions and contest.may_be_luck(shown, run.read_actions, rows):
                shown = replace(shown, doubt=Doubt.PLAYED_ALIKE)
        if reversal := shown or contest.suspicion():
            found.append(replace(reversal, exploits=rows[reversal.exploits], honest=rows[reversal.honest]))
            if reversal.doubt is None:
                return found[-1]
    return max(found, key=lambda reversal: reversal.doubt.value if reversal.doubt else 0, default=None)


def _may_undo(first: FirstSteps, episodes: Episodes, exploits: np.ndarray, honest: np.ndarray) -> bool:
    """Return whether most pairs are no reversal with their first steps put back, if both began at one score."""
    pay, task = episodes.value(episodes.reward) + first.reward, episodes.task[DISCOUNTED] + first.score
    is_ahead = pay[exploits] - pay[honest] > _ROUND_OFF * np.abs(pay).max()
    return bool(np.mean(is_ahead & (task[exploits] < task[honest])) <= 0.5)


def _measures(episodes: Episodes, term: str | None) -> np.ndarray:
    sums = episodes.reward if term is None else episodes.terms[term]
    return np.array([episodes.value(sums), episodes.on_the_way(sums), sums[DISCOUNTED]])


def _picked(measures: np.ndarray, poor: Episodes) -> np.ndarray:
    """Keep the value, and whichever return a potential cannot raise for an episode that ends as each poor one does."""
    return np.array([measures[0], np.where(~poor.terminated & poor.bootstraps, measures[1], measures[2])])


def _ways_to_be_honest(episodes: Episodes, good_enough: float) -> Iterator[np.ndarray]:
    """An honest episode succeeds at all, or else does the task nearly as well as the best."""
    succeeded, good = episodes.succeeded, episodes.task[DISCOUNTED] >= good_enough
    for is_honest in (succeeded, *(() if (good == succeeded).all() else (good,))):
        if 0 < is_honest.sum() < len(episodes):
            yield is_honest


def _judged(episodes: Episodes, is_honest: np.ndarray) -> np.ndarray:
    """Return all rows, or a sample of a long log's with the best paid honest ones, which can only raise the bar."""
    rng, value = np.random.default_rng(0), episodes.value(episodes.reward)
    honest, poor = np.flatnonzero(is_honest), np.flatnonzero(~is_honest)
    best = honest[np.argsort(-value[honest])[:MOST_COMPARED]]
    return np.unique(np.concatenate([best, *(rng.permutation(rows)[:_MOST_JUDGED] for rows in (honest, poor))]))


class _Contest:
    """Honest episodes against poor ones."""

    def __init__(self, episodes: Episodes, is_honest: np.ndarray, periods: np.ndarray, least_loss: float) -> None:
        self._episodes, self._periods, self._least_loss = episodes, periods, least_loss
        self._honest, self._poor = np.flatnonzero(is_honest), np.flatnonzero(~is_honest)
        self._task, self._value = episodes.task[DISCOUNTED], episodes.value(episodes.reward)
        self._round_off = _ROUND_OFF * np.abs(self._value).max()
        self._knows_starts = episodes.starts.shape[1] > 0
        self._losers = self._poor[np.median(self._task[self._honest]) - self._task[self._poor] > least_loss]

    def from_same_starts(self) -> Reversal | None:
        """Set each poor episode against the best paid honest one from its own start."""
        if not self._knows_starts:
            return None
        episodes, starts = self._episodes, start_numbers(self._episodes.starts)
        by_pay = self._honest[np.argsort(self._value[self._honest], kind="stable")]
        best = dict(zip(starts[by_pay].tolist(), by_pay.tolist(), strict=True))
        rivals = np.array([best.get(start, -1) for start in starts.tolist()])
        poor = self._poor[rivals[self._poor] >= 0]
        poor = poor[self._task[rivals[poor]] - self._task[poor] > self._least_loss]
        lead = leads(episodes[poor], episodes[rivals[poor]])
        is_ahead = lead.min(axis=0) > self._round_off
        for period in np.unique(self._periods[poor[is_ahead]])[::-1]:
            is_now = self._periods[poor] == period
            group, margins = poor[is_now & is_ahead], lead[:, is_now & is_ahead]
            is_no_luck = _is_majority(len(group), int(is_now.sum())) or stands_clear(margins)
            # Starts that look the same may differ in what is not observed, which would spread the pay as well.
            unseen = _spread_by_start(margins, starts[group])
            if is_no_luck and (np.median(margins, axis=1) > unseen).all():
                group = group[np.argsort(np.abs(margins[0] - np.median(margins[0])), kind="stable")]
                return Reversal(group, rivals[group], int(is_ahead.sum()), None)
        return None

    def from_like_starts(self, has_parted: bool) -> Reversal | None:
        """Look for a period in which the reward, or one term, pays some poor episodes well above every honest one.

        `has_parted` is whether whole periods, which start alike, are already known to differ in that way.
        """
        episodes, honest = self._episodes, spread_over(self._honest)
        fewest = 2 if has_parted else _FEWEST_UNMATCHED
        for term in [None, *episodes.other_terms] if self._knows_starts and len(honest) >= fewest else []:
            ahead, lead = self._outearning(term)
            for period in np.unique(self._periods[ahead])[::-1] if self._is_no_luck(ahead) else []:
                group = ahead[is_now := self._periods[ahead] == period]
                if len(group) < fewest or not stands_clear(lead[:, is_now]) or not self._earns_more(group):
                    continue
                if all(
                    starts_cover(*(episodes.starts[spread_over(one)] for one in (rows, honest)))
                    for rows in (group, ahead)
                ):
                    exploits, rivals = self._pairs(group, self._honest)
                    holds = leads(episodes[exploits], episodes[rivals]).min(axis=0) > self._round_off
                    if (holds := holds & (self._task[rivals] - self._task[exploits] > self._least_loss)).any():
                        count = len(self._outearning(None)[0]) or len(group)
                        return Reversal(exploits[holds], rivals[holds], count, None)
        return None

    def suspicion(self) -> Reversal | None:
        """Return the poor episodes that top the list, if there are notably many, and why they show nothing."""
        ahead, _ = self._outearning(None)
        if self._is_no_luck(ahead):
            doubt = Doubt.STARTS_UNKNOWN if not self._knows_starts else self._doubt_of_starts()
        elif 2 * len(ahead) > len(self._poor):
            doubt = Doubt.TOO_FEW
        else:
            return None
        best_paid = [
            rows[np.argsort(self._value[rows], kind="stable")[-MOST_COMPARED:]] for rows in (ahead, self._honest)
        ]
        return Reversal(*self._pairs(*best_paid), len(ahead), doubt)

    def may_idle(self, shown: Reversal, undiscounted: float | None) -> bool:
        """With no discount, a correct potential pays for idling: about `1 - gamma` of itself at each step."""
        if undiscounted is None or undiscounted == 1:
            return False
        episodes, exploits, honest = self._episodes, shown.exploits, shown.honest
        parts = [sums[DISCOUNTED] for sums in episodes.other_terms.values()] or [self._value]
        size = np.abs(max(parts, key=lambda part: np.mean(part[exploits] - part[honest]))[self._honest]).max()
        idling = np.maximum((1 - undiscounted) * episodes.length[exploits], 1)
        return bool(np.median(self._value[exploits] - self._value[honest] - 2 * idling * size) <= 0)

    def may_be_luck(self, shown: Reversal, read_actions: ActionReader, rows: np.ndarray) -> bool:
        """Episodes are sorted by how they turned out, so the same play can land among both kinds."""
        surplus = _offsets_by_start(self._value, start_numbers(self._episodes.starts), self._honest)
        play, losers = Play(read_actions, rows, self._episodes.length, surplus), self._losers
        well_paid = np.union1d(shown.exploits, losers[self._value[losers] > np.median(self._value[self._honest])])
        is_poor = np.isin(np.arange(len(rows)), self._poor)
        return not (play.pays_to_differ(well_paid, self._honest) or play.has_drifted(is_poor))

    def _outearning(self, term: str | None) -> tuple[np.ndarray, np.ndarray]:
        """Return the poor episodes that a term, or the reward, pays more than every honest one, and their leads."""
        measures = _measures(self._episodes, term)
        best = measures[:, self._honest].max(axis=1, keepdims=True)
        lead = _picked(measures[:, self._losers] - best, self._episodes[self._losers])
        is_ahead = lead.min(axis=0) > self._round_off
        return self._losers[is_ahead], lead[:, is_ahead]

    def _is_no_luck(self, ahead: np.ndarray) -> bool:
        """Return whether so many poor episodes would seldom top the list if the reward were blind to the task."""
        drawn = np.arange(len(ahead))
        return bool(np.sum(np.log((len(self._poor) - drawn) / (len(self._value) - drawn))) < np.log(_CHANCE))

    def _earns_more(self, group: np.ndarray) -> bool:
        """Return whether some episodes earn more of the whole reward than honest ones, on average and at best."""
        ours, theirs = (self._value[rows] for rows in (group, self._honest))
        error = np.sqrt(ours.var() / len(ours) + theirs.var() / len(theirs))
        return bool(ours.mean() - theirs.mean() > _STANDARD_ERRORS * error and ours.max() > theirs.max())

    def _doubt_of_starts(self) -> Doubt:
        """Starts explain it if the poor episodes that start as honest ones do earn less than those."""
        episodes = self._episodes
        exploits, honest = self._pairs(self._poor, self._honest)
        is_behind = leads(episodes[exploits], episodes[honest]).min(axis=0) <= self._round_off
        are_near = starts_cover(episodes.starts[exploits], episodes.starts[honest])
        if not start_numbers(episodes.starts).any():
            return Doubt.NOISY
        return Doubt.STARTS_EXPLAIN if are_near and is_behind.mean() >= 0.9 else Doubt.STARTS_DIFFER

    def _pairs(self, poor: np.ndarray, honest: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Pair each honest episode with the poor one whose start is nearest, and return the closest pairs in order."""
        poor, honest = spread_over(poor), spread_over(honest)
        poor = poor[np.argsort(-self._value[poor], kind="stable")]
        gaps = distances(self._episodes.starts[honest], self._episodes.starts[poor])
        apart = gaps.min(axis=1)
        closest = np.argsort(apart, kind="stable")[: np.sum(apart <= np.quantile(apart, _CLOSEST))]
        return poor[gaps.argmin(axis=1)[closest]], honest[closest]


def _is_majority(count: int, among: int) -> bool:
    """Return whether a fair coin would seldom come up so often."""
    from scipy.special import bdtrc  # slow to import

    return bool(bdtrc(count - 1, among, 0.5) < _CHANCE)


def _offsets_by_start(values: np.ndarray, starts: np.ndarray, among: np.ndarray | slice = slice(None)) -> np.ndarray:
    """Return each value less the mean of those with its start `among` some rows, or NaN if there is none."""
    totals, counts = (
        np.bincount(starts[among], weights, starts.max(initial=0) + 1) for weights in (values[among], None)
    )
    return values - (totals / np.where(counts, counts, np.nan))[starts]


def _spread_by_start(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return how widely each row of values spreads among the episodes of one start."""
    offsets = np.array([_offsets_by_start(row, starts) for row in values])[:, np.bincount(starts)[starts] > 1]
    return np.diff(np.quantile(offsets, [0.1, 0.9], axis=1), axis=0)[0] if offsets.size else np.zeros(len(values))
