"""Guesses at which distances in an observation lead to the task, for a reward that does not say.

A goal-conditioned env names its goal. Elsewhere, a target is a few numbers that stay fixed in an episode and differ
between episodes. An object is one that random play seldom moves, and a hand one that it always does.
The last guess is that the task is one way of ending where random play ends, as landing is, or else that it is at zero.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rewardsmith.audit.engines.search.features import numbers_of
from rewardsmith.core.observations import leaves
from rewardsmith.core.types import Obs
from rewardsmith.gymtools.episode import Trace
from rewardsmith.gymtools.thumbnails import kept_copy

Columns = tuple[int, ...]

_SIZES = (3, 2)  # of a position
_MAX_NUMBERS = 100
_STILL = 1e-3  # of a column's size: a smaller move is an object settling
_SELDOM, _ALWAYS = 0.3, 0.7  # shares of the steps
_HAND_WEIGHT = 0.3  # moving the object must be worth more than touching it
_BOUNDARY = 0.05  # of the way there: a number that is always about the same at the end is what ends episodes
_MAX_GOALS = 2


@dataclass(frozen=True)
class Goal:
    """Bring `thing` to `target`, by way of a `hand` if it does not move by itself.

    With no target, bring it to a `point`, counting each number in its own `units`. Unless the env names it, it
    is a guess.
    """

    thing: Columns
    target: Columns = ()
    hand: Columns = ()
    point: tuple[float, ...] = ()
    units: tuple[float, ...] = ()
    is_named: bool = False

    def distance(self, obs: Obs) -> float:
        return float(self.distances(numbers_of([kept_copy(obs)]))[0])

    def distances(self, numbers: np.ndarray) -> np.ndarray:
        thing = numbers.take(self.thing, 1)
        if not self.target:
            return np.abs((thing - self.point) / self.units).sum(axis=1)
        reach = np.linalg.norm(numbers.take(self.hand, 1) - thing, axis=1) if self.hand else 0.0
        return np.linalg.norm(thing - numbers.take(self.target, 1), axis=1) + _HAND_WEIGHT * reach


def guess_goals(random_play: Sequence[Trace]) -> list[Goal]:
    """Return the likeliest goals, best first."""
    episodes = [numbers_of(trace.observations) for trace in random_play]
    numbers = np.concatenate(episodes)
    if numbers.shape[1] > _MAX_NUMBERS or len(episodes) < 2:
        return []
    moves = np.concatenate([np.abs(np.diff(episode, axis=0)) for episode in episodes])
    moving = (moves > _STILL * np.abs(numbers).mean(axis=0)).mean(axis=0)
    differs = np.ptp([episode[0] for episode in episodes], axis=0) > 0

    def nearest(to: Columns, fits: np.ndarray) -> list[Columns]:
        others = [run for run in _runs(len(to), len(moving)) if fits[list(run)].all() and not {*run} & {*to}]
        others = [run for run in others if (run[0] - to[0]) % len(to) == 0] or others  # positions come in a row
        gaps = {run: np.linalg.norm(numbers[:, run] - numbers[:, to], axis=1).mean() for run in others}
        return sorted((run for run in others if gaps[run] > 0), key=gaps.__getitem__)

    def with_hand(thing: Columns, target: Columns) -> Goal:
        hands = nearest(thing, moving > _SELDOM) if moving[list(thing)].max() < _ALWAYS else []
        return Goal(thing, target, hands[0] if hands else ())

    if named := _named_goal(random_play[0].observations[0]):
        return [replace(with_hand(*named), is_named=True)]
    is_fixed = moves.max(axis=0) == 0
    targets = [run for size in _SIZES for run in _runs(size, len(moving)) if is_fixed[list(run)].all()]
    pairs = []
    for target in (run for run in targets if differs[list(run)].any()):
        things = [run for run in nearest(target, ~is_fixed) if not _is_offset(run, target, numbers)]
        things.sort(key=lambda run: moving[list(run)].max() > _SELDOM or not differs[list(run)].any())  # objects first
        pairs += [(thing, target) for thing in things[:1]]
    ended = [episode for episode, trace in zip(episodes, random_play, strict=True) if trace.terminated]
    return [*(with_hand(*pair) for pair in pairs[:_MAX_GOALS]), _likely_end(ended, numbers)]


def _likely_end(ended: Sequence[np.ndarray], numbers: np.ndarray) -> Goal:
    """Return the goal of ending as random play does, with every number that swings about zero at zero."""
    spread, point = numbers.std(axis=0), np.zeros(numbers.shape[1])
    chosen = spread > 0
    if len(ended) > 1:
        lasts = np.array([episode[-1] for episode in ended])
        way = np.abs(lasts.mean(axis=0) - np.mean([episode[0] for episode in ended], axis=0))
        if (is_boundary := np.ptp(lasts, axis=0) < _BOUNDARY * way).any():
            chosen = is_boundary | (np.abs(numbers.mean(axis=0)) < spread / 2)
            point[is_boundary] = lasts.mean(axis=0)[is_boundary]
    columns = np.flatnonzero(chosen)
    return Goal(tuple(columns.tolist()), point=tuple(point[columns].tolist()), units=tuple(spread[columns].tolist()))


def _is_offset(run: Columns, target: Columns, numbers: np.ndarray) -> bool:
    """Return whether some numbers are only the way between the target and an earlier position."""
    size = np.abs(numbers[:, run])
    earlier = (other for other in _runs(len(run), run[0]) if other != target)
    return any(np.allclose(size, np.abs(numbers[:, target] - numbers[:, other]), atol=1e-5) for other in earlier)


def _runs(size: int, count: int) -> Iterator[Columns]:
    return (tuple(range(first, first + size)) for first in range(count - size + 1))


def _named_goal(obs: Obs) -> tuple[Columns, Columns] | None:
    columns, first = {}, 0
    for name, leaf in leaves(obs):
        size = np.size(leaf) if np.asarray(leaf).dtype.kind in "biuf" else 0
        columns[name], first = tuple(range(first, first + size)), first + size
    thing, target = columns.get("obs['achieved_goal']"), columns.get("obs['desired_goal']")
    return (thing, target) if thing and target and len(thing) == len(target) else None
