"""Values a behaviour under other random draws. A search sees those to come, and can time a gamble that no agent can."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rewardsmith.audit.engines.search.completion import Candidate
from rewardsmith.audit.engines.search.objective import Context
from rewardsmith.core.types import Action
from rewardsmith.gymtools.episode import discounted

REDRAWS = 8


def replayed_returns(context: Context, actions: Sequence[Action], redraws: int) -> np.ndarray:
    """Return what the very same actions earn under each of so many other draws, which are the same for any actions."""
    player, gamma = context.player, context.problem.gamma
    cursors = [player.redrawn(context.start, seed) for seed in _seeds(context, redraws)]
    return np.array([discounted(run.rewards, gamma) for run in player.run_each(cursors, [actions] * redraws)])


def averaged_over_draws(context: Context, candidate: Candidate) -> Candidate:
    """Return the behaviour with each step's rewards and risk of ending averaged, from the states that it really met."""
    player, gamma, cursor = context.player, context.problem.gamma, context.start
    actions = [*candidate.actions, *candidate.later_actions]
    seeds = iter(_seeds(context, REDRAWS * len(actions)))
    totals, rest, survival = np.zeros_like(candidate.totals), candidate.totals.copy(), 1.0
    for time, action in enumerate(actions):
        if time == len(candidate.actions):
            cursor = player.past_limit(cursor)[0]
        others = [player.redrawn(cursor, next(seeds)) for _ in range(REDRAWS)]
        *tries, real = player.run_each(others, [[action]] * REDRAWS) + player.run_each([cursor], [[action]], keep=True)
        if not all(segment.rewards for segment in (*tries, real)):  # the env does not work past its limit
            break
        totals += survival * gamma**time * np.mean([segment.rewards[0] for segment in tries], axis=0)
        rest -= gamma**time * np.array(real.rewards[0])
        survival *= float(np.mean([not segment.terminated for segment in tries]))
        cursor = real.end
    return replace(candidate, totals=totals + survival * rest)


def _seeds(context: Context, count: int) -> list[int]:
    """Return seeds that differ from start to start, so that the starts are independent tests."""
    return np.random.default_rng([context.problem.seed, context.seed]).integers(2**31, size=count).tolist()
