"""The statistics of a comparison (Agarwal et al. 2021), each with a 95% bootstrap interval over seeds."""

import numpy as np
import scipy  # loads `stats` at first use, which a worker never makes
from numpy.typing import ArrayLike

from rewardsmith.core.intervals import Interval, bootstrap_interval

_NEVER = 1e30  # stands for infinity, between whose values a percentile cannot be interpolated


def interquartile_mean(scores: ArrayLike) -> Interval:
    """Return the mean of the middle half of the scores."""
    return bootstrap_interval(scores, statistic=lambda sample, axis: scipy.stats.trim_mean(sample, 0.25, axis=axis))


def probability_of_improvement(scores: ArrayLike, baseline: ArrayLike) -> Interval:
    """Return the chance that a run beats a run of the baseline. A tie counts half."""
    return bootstrap_interval(scores, baseline, statistic=_share_of_wins)


def median_steps(steps: ArrayLike) -> Interval:
    """Return the median of step counts, of which some may be infinite."""
    found = bootstrap_interval(np.minimum(steps, _NEVER), statistic=np.median)
    return Interval(*(np.inf if value > _NEVER**0.5 else value for value in (found.estimate, found.low, found.high)))


def _share_of_wins(scores: np.ndarray, baseline: np.ndarray, axis: int) -> np.ndarray:
    count, ranks = scores.shape[axis], scipy.stats.rankdata(np.concatenate([scores, baseline], axis=axis), axis=axis)
    return (ranks[..., :count].sum(axis=axis) - count * (count + 1) / 2) / (count * baseline.shape[axis])
