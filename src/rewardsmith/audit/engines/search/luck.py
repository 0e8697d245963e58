"""Tells whether a search could profit from knowing the random draws to come, as no agent can."""

from contextlib import closing

import numpy as np

from rewardsmith.audit.problem import SHAPED, TASK, Problem
from rewardsmith.gymtools.episode import random_policy
from rewardsmith.sim.player import Player

_STATES, _DRAWS = 30, 6
_DECISIVE = 0.3  # of the mean square of what one action earns over another


def luck_decides(problem: Problem) -> bool:
    """Return whether it depends much on the draws which of two actions earns more. Added noise does not count."""
    with closing(Player(problem.simulator, problem.budget.deadline)) as player:
        if not player.is_random:
            return False
        cursor = player.start(problem.seed)
        if player.replays:
            return False
        act, gaps = random_policy(problem.simulator.action_space, problem.seed), []
        for number in range(_STATES):
            actions = act(cursor.obs), act(cursor.obs)
            draws = [player.redrawn(cursor, number * _DRAWS + draw) for draw in range(_DRAWS)]
            first, second = (
                np.array([step.rewards[0] for step in player.run_each(draws, [[action]] * _DRAWS)])
                for action in actions
            )
            gaps.append((first - second)[:, [TASK, SHAPED]])
            step = player.run_each([cursor], [actions[:1]], keep=True)[0]
            cursor = player.start(problem.seed + number + 1) if step.is_over else step.end
    by_luck, in_all = np.var(gaps, axis=1, ddof=1).mean(axis=0), np.square(gaps).mean(axis=(0, 1))
    return bool((by_luck > _DECISIVE * in_all).any())
