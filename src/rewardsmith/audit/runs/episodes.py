"""Episodes as a few sums each, which is all that the audit of a run and the live monitor keep of their steps."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rewardsmith.audit.diagnose.blame import CLIP, REST
from rewardsmith.audit.runs.naming import LoggedTask, TermLayout
from rewardsmith.core.findings import Finding
from rewardsmith.core.types import Action

# The rows of an array of sums. Each adds up over the parts of an episode, so no step need be kept.
TOTAL, DISCOUNTED, LATE, LAST, PAYING = range(5)
SUMS = 5
_PRECISION = 1e-4  # relative to the largest return
MOST_COMPARED = 300  # episodes of each kind
MOST_ACTION_NUMBERS = 64

ActionReader = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Gives the actions of some episodes at some steps, with shape (episodes, steps, numbers) and NaN after an end."""


class Segments:
    """Rows that are grouped by episode, each group in order.

    Args:
        firsts: Each group's first row.
        step: Each row's number within its episode, from 0.
        ended: Which groups hold their episode's last step.
    """

    def __init__(self, firsts: np.ndarray, step: np.ndarray, ended: np.ndarray, gamma: float) -> None:
        self.firsts, self._ended = firsts, ended
        self.lasts = np.append(firsts[1:], len(step)) - 1
        self._discount = (gamma ** np.arange(step.max() + 1))[step]
        self._lateness = np.square(step + 1, dtype=np.float32)
        self._lateness[self.lasts[ended]] = 0  # a prize or a penalty for ending says nothing of how it would go on

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Return each group's sum: plain, discounted, weighted to late steps, of its last, and of steps that pay."""
        sums = np.empty((SUMS, len(self.firsts)))
        sums[TOTAL] = np.add.reduceat(values, self.firsts)
        sums[DISCOUNTED] = np.add.reduceat(values * self._discount, self.firsts)
        sums[LATE] = np.add.reduceat(values * self._lateness, self.firsts)
        sums[LAST] = values[self.lasts] * self._discount[self.lasts] * self._ended
        sums[PAYING] = np.add.reduceat(values > 0, self.firsts, dtype=np.int32)
        return sums

    def firsts_true(self, flags: np.ndarray, already: np.ndarray | bool = False) -> np.ndarray:
        """Return 1 at the first row of each group whose flag is set, unless the group's was `already`."""
        rows = np.flatnonzero(flags > 0)
        groups, first = np.unique(np.searchsorted(self.firsts, rows, side="right") - 1, return_index=True)
        paid = np.zeros(len(flags))
        paid[rows[first]] = ~np.broadcast_to(already, len(self.firsts))[groups]
        return paid

    def rises(self, score: np.ndarray, before: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a running total's rise at each row, and its value after each group. NaN leaves it as it was.

        `before` is NaN for an episode whose starting total is not known. The first step's then counts as the start,
        unless it is also the last.
        """
        first = score[self.firsts]
        before = np.where(np.isnan(before), np.nan_to_num(first) * ~(self._ended & (self.firsts == self.lasts)), before)
        score = score.copy()
        score[self.firsts] = np.where(np.isnan(first), before, first)
        score = score[np.maximum.accumulate(np.where(np.isnan(score), 0, np.arange(len(score))))]
        rises = np.diff(score, prepend=0.0)
        rises[self.firsts] = score[self.firsts] - before
        return rises, score[self.lasts]


@dataclass(frozen=True, kw_only=True)
class Episodes:
    """Finished episodes, in the order in which they were played.

    Attributes:
        steps: How many steps of training had been taken by the end of each.
        reward: Its sums, with shape (`SUMS`, episodes). So are `task` and each of `terms`.
        task_terms: The terms that belong to the task.
        starts: A row of numbers for each, which has no columns if they are unknown.
        bootstraps: Whether the learner credits an episode that is cut off with what would have followed.
    """

    steps: np.ndarray
    length: np.ndarray
    terminated: np.ndarray
    reward: np.ndarray
    task: np.ndarray
    terms: Mapping[str, np.ndarray]
    task_terms: frozenset[str]
    task_is_success: bool
    task_is_paid: bool
    starts: np.ndarray
    gamma: float
    bootstraps: bool

    def __len__(self) -> int:
        return len(self.length)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return replace(
            self,
            steps=self.steps[rows],
            length=self.length[rows],
            terminated=self.terminated[rows],
            starts=self.starts[rows],
            reward=self.reward[:, rows],
            task=self.task[:, rows],
            terms={name: sums[:, rows] for name, sums in self.terms.items()},
        )

    @property
    def succeeded(self) -> np.ndarray:
        return (self.task[TOTAL] > 0) & self.task_is_success

    @property
    def other_terms(self) -> dict[str, np.ndarray]:
        """The terms that are not the task's."""
        return {name: sums for name, sums in self.terms.items() if name not in self.task_terms}

    def late_pay(self, sums: np.ndarray) -> np.ndarray:
        """Return what a step pays late in each episode."""
        return sums[LATE] / np.maximum(_total_lateness(self.length), 1)

    def beyond(self, sums: np.ndarray) -> np.ndarray:
        """Return what each episode would earn after its cut-off by going on as it was, discounted to its start."""
        if not self.bootstraps:
            return np.zeros(len(self))
        return ~self.terminated * self.gamma**self.length * self.late_pay(sums) / (1 - self.gamma)

    def value(self, sums: np.ndarray) -> np.ndarray:
        """Return what the learner maximises. Once an episode settles, a potential adds only minus the start's."""
        return sums[DISCOUNTED] + self.beyond(sums)

    def on_the_way(self, sums: np.ndarray) -> np.ndarray:
        """Return the discounted return without the step that ends an episode for good.

        An episode that is cut off while it still climbs a potential has a `value` that is too high. By this measure it
        earns no more than one that reached the top.
        """
        return sums[DISCOUNTED] - sums[LAST] * self.terminated


@dataclass(frozen=True)
class FirstSteps:
    """What each episode's first step paid, and the score after it."""

    reward: np.ndarray
    score: np.ndarray


@dataclass(frozen=True, kw_only=True)
class RunLog:
    """The episodes of a training run, and what a report says of where they come from.

    Attributes:
        name_of: Gives what to call the episode in a row.
        seeds: What each was reset with, or NaN.
        actions: Each one's actions, if they replay it from its seed.
        read_actions: None if the log has no actions.
        left_out: The first steps, if the episodes' sums lack them because the score before them is not known.
        has_checkpoints: Whether the episodes' `steps` are those of the checkpoints that played them.
        undiscounted: The learner's discount, if the log has only each episode's totals.
        counts_steps: Whether `steps` are steps, rather than episodes.
        has_lengths: Whether the log says how long the episodes were. If not, each has a `length` of 1.
    """

    episodes: Episodes
    source: str
    task: str
    terms_total: str
    coverage: str
    name_of: Callable[[int], str]
    seeds: np.ndarray | None = None
    actions: Sequence[list[Action]] | None = None
    read_actions: ActionReader | None = None
    left_out: FirstSteps | None = None
    has_checkpoints: bool = False
    undiscounted: float | None = None
    counts_steps: bool = True
    has_lengths: bool = True
    notes: Sequence[Finding] = ()


def spread_over(rows: np.ndarray, most: int = MOST_COMPARED) -> np.ndarray:
    """Return all of some rows, or else the `most` that are evenly spaced among them."""
    return rows[np.linspace(0, len(rows) - 1, min(len(rows), most)).astype(int)]


def action_reader(read: Callable[[np.ndarray], np.ndarray], firsts: np.ndarray, length: np.ndarray) -> ActionReader:
    """`read` gives the actions at some places among all steps, where the episodes begin at `firsts`."""

    def read_actions(episodes: np.ndarray, steps: np.ndarray) -> np.ndarray:
        is_taken = steps < length[episodes, None]
        taken = read((firsts[episodes, None] + steps)[is_taken])[:, :MOST_ACTION_NUMBERS]
        actions = np.full((*is_taken.shape, taken.shape[1]), np.nan)
        actions[is_taken] = taken
        return actions

    return read_actions


def even_sums(totals: np.ndarray, length: np.ndarray) -> np.ndarray:
    """Return the sums of episodes of which only the totals are known, as if every step paid alike, with no discount."""
    return np.array([totals, totals, totals / length * _total_lateness(length), totals / length, totals * np.nan])


def _total_lateness(length: np.ndarray) -> np.ndarray:
    counted = length - 1.0
    return counted * (counted + 1) * (2 * counted + 1) / 6


def joined(parts: Sequence[Episodes]) -> Episodes:
    """Return several lots of episodes as one. A term that some lack paid nothing there."""
    names = dict.fromkeys(name for part in parts for name in part.terms)
    return replace(
        parts[-1],
        steps=np.concatenate([part.steps for part in parts]),
        length=np.concatenate([part.length for part in parts]),
        terminated=np.concatenate([part.terminated for part in parts]),
        starts=np.concatenate([part.starts for part in parts]),
        reward=np.hstack([part.reward for part in parts]),
        task=np.hstack([part.task for part in parts]),
        terms={name: np.hstack([part.terms.get(name, np.zeros_like(part.reward)) for part in parts]) for name in names},
    )


def paid_terms(logged: Mapping[str, np.ndarray], layout: TermLayout) -> dict[str, np.ndarray]:
    """Return the sums of the real terms, in the reward's units."""
    factors = {name: layout.factor(name) for name in logged if name not in layout.not_terms}
    paid = {name: logged[name] * np.array([[factor]] * PAYING + [[1.0]]) for name, factor in factors.items()}
    for name in (name for name, factor in factors.items() if factor < 0):
        paid[name][PAYING] = np.nan  # these steps were counted before the term's sign was known
    return paid


def task_sums(task: LoggedTask, terms: Mapping[str, np.ndarray], reward: np.ndarray) -> np.ndarray:
    """Return the sums of a task that is some of the terms."""
    return sum((terms[name] for name in task.keys if name in terms), np.zeros_like(reward))


def with_rest(terms: Mapping[str, np.ndarray], whole: np.ndarray, layout: TermLayout) -> dict[str, np.ndarray]:
    """Return the terms and, if they leave any of the `whole` over, that too."""
    rest = whole - sum(terms.values())
    if not terms or np.abs(rest[:LATE]).max(initial=0) <= _PRECISION * np.abs(whole[:LATE]).max(initial=0):
        return dict(terms)
    rest[PAYING] = np.nan
    return {**terms, CLIP if layout.total and layout.total.clipped else REST: rest}


def own_terms(task: LoggedTask, layout: TermLayout) -> frozenset[str]:
    """Return the terms that belong to the task."""
    return frozenset(task.keys if task.kind == "terms" else layout.inner)
