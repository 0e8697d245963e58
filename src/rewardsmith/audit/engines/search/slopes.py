"""Climbing a plan's slope: the adjoint method, with regression in place of derivatives.

A try's return says little of any one action, since all of them varied. So, from the last step back, the return from
each step on is fitted to that step's observation and action. The observation accounts for what earlier actions did,
and its part of the fit is handed back in place of the noise of later ones.
"""

from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

_PAIRS = 6  # of opposite tries in a round, whose curvature cancels
_KEPT_TRIES = 80  # older ones lie too far from the plan to share its slope
_FIRST_NOISE, _LAST_NOISE, _STEP = 0.6, 0.3, 0.7  # of the planner's noise; and a step, of the round's
_RIDGE, _TRUST = 0.01, 0.85  # the second is the share of the fit in the return that is handed back


class Try(NamedTuple):
    """A plan and its value, with the observed numbers before each step that it lasted, and what each was worth."""

    plan: np.ndarray
    value: float
    places: np.ndarray
    pay: np.ndarray


def climbed(
    plan: np.ndarray,
    attempt: Callable[[np.ndarray], Try],
    noise: Callable[[int], np.ndarray],
    tries: float,
    gamma: float,
) -> np.ndarray:
    """Return the best plan met in about so many tries, which begin at `plan`. `noise` draws so many changes to it."""
    best = attempt(plan)
    recent = deque([best], _KEPT_TRIES)
    for size in np.geomspace(_FIRST_NOISE, _LAST_NOISE, max(1, round(tries / (2 * _PAIRS + 1)))):
        changes = size * noise(_PAIRS)
        recent += [attempt((plan + sign * change).clip(-1, 1)) for change in changes for sign in (1, -1)]
        step = _STEP * np.sqrt(np.mean(changes**2))
        plan = (plan + step * _direction(plan, slopes_of(recent, gamma))).clip(-1, 1)
        recent.append(attempt(plan))
        best = max(best, *recent, key=lambda item: item.value)
    return best.plan


def slopes_of(tries: Sequence[Try], gamma: float) -> np.ndarray:
    """Return how the return from each step on changes with each number of that step's action."""
    (window, size), width = tries[0].plan.shape, tries[0].places.shape[1]
    inputs, pay = np.zeros((window, len(tries), width + size)), np.zeros((window, len(tries)))
    lengths = np.array([len(item.pay) for item in tries])
    for row, (item, length) in enumerate(zip(tries, lengths, strict=True)):
        inputs[:length, row, :width], inputs[:length, row, width:] = item.places, item.plan[:length]
        pay[:length, row] = item.pay
    slopes, returns = np.zeros((window, size)), np.zeros(len(tries))
    for time in reversed(range(lengths.max())):
        returns = pay[time] + gamma * returns
        going = lengths > time
        seen = inputs[time, going] - inputs[time, going].mean(axis=0)
        usual = returns[going].mean()
        weights = _ridge_fit(seen, returns[going] - usual)
        slopes[time] = weights[width:]
        returns[going] += _TRUST * (usual + seen[:, :width] @ weights[:width] - returns[going])
    return slopes


def _ridge_fit(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    spread = inputs.std(axis=0) + 1e-9
    scaled = inputs / spread
    penalty = _RIDGE * len(inputs) * np.eye(inputs.shape[1])
    return np.linalg.solve(scaled.T @ scaled + penalty, scaled.T @ targets) / spread


def _direction(plan: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """Return a move of about 1 in each number. Those at a bound stay there, and the steepest do not take it all."""
    free = np.where((np.abs(plan) >= 1) & (slopes * plan > 0), 0.0, slopes)
    return np.tanh(free / (np.sqrt(np.mean(free**2)) or 1.0)) / np.tanh(1)
