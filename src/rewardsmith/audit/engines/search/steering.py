"""Steers straight to a goal, where actions move the thing in proportion, as those of a robot's hand often do."""

from collections.abc import Sequence

import numpy as np

from rewardsmith.audit.engines.search.actions import ActionSampler, BoxSampler
from rewardsmith.audit.engines.search.features import numbers_of
from rewardsmith.audit.engines.search.goals import Goal
from rewardsmith.core.types import Action, Obs
from rewardsmith.gymtools.episode import Policy, Trace
from rewardsmith.gymtools.thumbnails import kept_copy

_UNEXPLAINED = 0.5  # of the variance of the thing's moves: with more, it has momentum or must be pushed
_STEPS_PER_SCORE = 5  # with fewer, any moves can be fitted


def steering_policy(goal: Goal, random_play: Sequence[Trace], sampler: ActionSampler) -> Policy | None:
    """Fit how actions move the thing in random play, and return the policy that inverts the fit, if it is good."""
    if not goal.target or not isinstance(sampler, BoxSampler):
        return None
    thing, target = list(goal.thing), list(goal.target)
    scores = np.concatenate([sampler.scores(trace.actions) for trace in random_play])
    moves = np.concatenate([np.diff(numbers_of(trace.observations)[:, thing], axis=0) for trace in random_play])
    effects = np.linalg.lstsq(scores, moves, rcond=None)[0]
    unexplained = (moves - scores @ effects).var(axis=0).sum()
    if len(scores) < _STEPS_PER_SCORE * sampler.size or unexplained >= _UNEXPLAINED * moves.var(axis=0).sum():
        return None
    inverse = np.linalg.pinv(effects)

    def steer(obs: Obs) -> Action:
        numbers = numbers_of([kept_copy(obs)])[0]
        wanted = (numbers[target] - numbers[thing]) @ inverse
        return sampler.action(wanted / max(np.abs(wanted).max(), 1))

    return steer
