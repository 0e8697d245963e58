"""Tells from their actions whether exploits and honest episodes were played differently, or differ by luck alone."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rewardsmith.audit.runs.episodes import ActionReader, spread_over

_SHUFFLES = 499
_CHANCE = 0.05  # their pay has passed a stricter test already
_STANDARD_ERRORS = 3.0
_MOST_STEPS = 100  # of each episode
_ROUND_OFF = 1e-5


class Play:
    """How some episodes were played, in the order of the run.

    Args:
        rows: Their rows in the run, by which `read` knows them.
        surplus: How much more each is worth than the average honest one from its start, or NaN if there is none.
    """

    def __init__(self, read: ActionReader, rows: np.ndarray, length: np.ndarray, surplus: np.ndarray) -> None:
        self._read, self._rows, self._length, self._surplus = read, rows, length, surplus

    def pays_to_differ(self, exploits: np.ndarray, honest: np.ndarray) -> bool:
        """Return whether the two kinds act differently, and episodes that act as the exploits do earn no less.

        Sloppy play that had good luck also acts differently, but it earns less on average.
        """
        if (contrast := self._contrast(exploits, honest, spread_over(np.arange(len(self._rows))))) is None:
            return False
        ours, theirs = (self._surplus[contrast.episodes[like]] for like in (contrast.like_first, contrast.like_second))
        ours, theirs = ours[~np.isnan(ours)], theirs[~np.isnan(theirs)]
        if not (len(ours) and len(theirs)):  # with no start in common, only the actions can tell
            return True
        error = np.sqrt(ours.var() / len(ours) + theirs.var() / len(theirs))
        return bool(ours.mean() >= theirs.mean() - error)

    def has_drifted(self, is_poor: np.ndarray) -> bool:
        """Return whether poor episodes have clearly grown more common over the run, while the actions changed."""
        order = np.arange(len(is_poor))
        has_risen = np.corrcoef(order, is_poor)[0, 1] * np.sqrt(len(order)) > _STANDARD_ERRORS
        early, late = np.array_split(order, 2)
        return bool(has_risen and self._contrast(late, early, order[:0]))

    def _contrast(self, first: np.ndarray, second: np.ndarray, others: np.ndarray) -> "_Contrast | None":
        first, second = spread_over(first), spread_over(second)
        episodes = np.concatenate([first, second, np.setdiff1d(others, [*first, *second])])
        common = int(min(np.median(self._length[first]), np.median(self._length[second])))
        actions = self._read(self._rows[episodes], spread_over(np.arange(common), _MOST_STEPS))
        return _Contrast.of(episodes, actions, len(first), len(second))


@dataclass(frozen=True)
class _Contrast:
    """Which of some episodes act at least as much like each of two kinds as that kind does on average."""

    episodes: np.ndarray
    like_first: np.ndarray
    like_second: np.ndarray

    @classmethod
    def of(cls, episodes: np.ndarray, actions: np.ndarray, first: int, second: int) -> Self | None:
        """The two kinds come first among the episodes. Return None if shuffling them often parts them as much."""
        both, rng = first + second, np.random.default_rng(0)
        habits = _habits(actions, both)
        is_first = (np.arange(both) < first).astype(np.float32)
        shuffled = rng.permuted(np.tile(is_first, (_SHUFFLES, 1)), axis=1)
        by_chance = np.quantile(np.abs(shuffled @ habits[:both]).max(axis=1, initial=0), 1 - _CHANCE)
        gaps = is_first @ habits[:both]
        if not (is_clear := np.abs(gaps) > by_chance + _ROUND_OFF).any():
            return None
        likeness = habits[:, is_clear].astype(float) @ gaps[is_clear]
        slack = _ROUND_OFF * np.ptp(likeness)
        return cls(
            episodes, likeness >= likeness[:first].mean() - slack, likeness <= likeness[first:both].mean() + slack
        )


def _habits(actions: np.ndarray, compared: int) -> np.ndarray:
    """Return a row for each episode: how far each action and its square are from usual, by step and summed so far.

    Each column has a mean of 0 and a length of 1 over the first `compared` rows.
    """
    offsets = _offsets(actions, compared)
    squares = _offsets(
        np.where(np.isfinite(actions), offsets**2, np.nan), compared
    )  # -1 and 1 have the mean of 0 and 0
    habits = np.concatenate(
        [offsets, squares, offsets.cumsum(axis=1), squares.cumsum(axis=1)], axis=1, dtype=np.float32
    )
    habits = habits.reshape(len(actions), -1)
    sizes = np.linalg.norm(habits[:compared], axis=0)
    return habits[:, sizes > 0] / sizes[sizes > 0]


def _offsets(values: np.ndarray, compared: int) -> np.ndarray:
    """Return each value less the mean at its step, or 0 if it is blank or only round-off."""
    is_known = np.isfinite(values)
    values = np.where(is_known, values, 0)
    means = values[:compared].sum(axis=0) / np.maximum(is_known[:compared].sum(axis=0), 1)
    return np.where(is_known & (np.abs(values - means) > _ROUND_OFF * np.abs(means)), values - means, 0)
