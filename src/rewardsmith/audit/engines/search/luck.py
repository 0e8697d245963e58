"""Tells whether a search could profit from knowing the random draws to come, as no agent can."""

from collections.abc import Hashable, Sequence
from contextlib import closing

import numpy as np

from rewardsmith.audit.problem import SHAPED, TASK, Problem
from rewardsmith.core.observations import observation_key, positions_by_key
from rewardsmith.core.types import Action, Obs
from rewardsmith.gymtools.episode import random_policy
from rewardsmith.sim.player import Player
from rewardsmith.sim.protocol import Cursor

_STATES, _DRAWS = 30, 6
_DECISIVE = 0.3  # of the mean square of what one action earns over another
_SEEDS, _MOST_LOOKS, _FEWEST_ALIKE = 24, 4, 6
_STEPS_COMPARED, _PAIRS = 20, 4
_FEW_LAYOUTS = 6


def luck_decides(problem: Problem, steps: int = 1) -> bool:
    """Return whether it depends much on the draws which of two plans earns more. Added noise does not count.

    Each plan has so many steps.
    """
    with closing(Player(problem.simulator, problem.budget.deadline)) as player:
        if not player.is_random:
            return False
        cursor = player.start(problem.seed)
        if player.replays:
            return False
        act, gaps = random_policy(problem.simulator.action_space, problem.seed), []
        for number in range(_STATES):
            plans = [[act(cursor.obs) for _ in range(steps)] for _ in range(2)]
            draws = [player.redrawn(cursor, number * _DRAWS + draw) for draw in range(_DRAWS)]
            gaps.append(_gaps(player, draws, *plans))
            step = player.run_each([cursor], [plans[0][:1]], keep=True)[0]
            cursor = player.start(problem.seed + number + 1) if step.is_over else step.end
    return _is_decisive(gaps)


def look_alike_seeds(problem: Problem) -> list[int]:
    """Return seeds whose starts look the same, if `reset` hides many draws there that decide which action earns more.

    A hidden choice among a few layouts does not count: an agent with memory soon learns which it is in.
    """
    with closing(Player(problem.simulator, problem.budget.deadline)) as player:
        act = random_policy(problem.simulator.action_space, problem.seed)
        plan = [act(None) for _ in range(_STEPS_COMPARED)]
        starts = _starts_that_hide_much(player, problem.seed, plan)
        cursors, gaps = list(starts.values()), []
        for action in plan:
            if len(cursors) < _FEWEST_ALIKE:
                break
            gaps += [_gaps(player, cursors, [action], [act(None)]) for _ in range(_PAIRS)]
            steps = [player.run_each([cursor], [[action]], keep=True)[0] for cursor in cursors]
            ends = [step.end for step in steps if not step.is_over]
            cursors = [ends[row] for row in _most_alike([end.obs for end in ends])]
    return list(starts) if _is_decisive(gaps) else []


def _starts_that_hide_much(player: Player, first_seed: int, plan: Sequence[Action]) -> dict[int, Cursor]:
    """Return starts that look the same, by their seeds, if one plan is paid in many different ways from them."""
    starts: list[Cursor] = []
    looks: set[Hashable] = set()
    pay: list[Hashable] = []
    for seed in range(first_seed, first_seed + _SEEDS):
        start = player.start(seed)
        looks.add(observation_key(start.obs))
        if len(looks) > _MOST_LOOKS or (player.is_random and player.replays):
            return {}
        starts.append(player.redrawn(start, 0))  # only the draws of `reset` now differ
        pay.append(tuple(map(tuple, player.run_each(starts[-1:], [plan])[0].rewards)))
        if len(pay) >= _FEWEST_ALIKE and len(set(pay)) <= len(looks):
            return {}
    rows = _most_alike([start.obs for start in starts])
    hides_much = len({pay[row] for row in rows}) > _FEW_LAYOUTS
    return {first_seed + row: starts[row] for row in rows} if hides_much else {}


def _most_alike(observations: Sequence[Obs]) -> list[int]:
    return max(positions_by_key(observations).values(), key=len, default=[])


def _gaps(player: Player, cursors: Sequence[Cursor], *plans: Sequence[Action]) -> np.ndarray:
    """Return how much more of each reward the first plan earns than the second, from each cursor."""
    first, second = (
        np.array([np.sum(run.rewards, axis=0) for run in player.run_each(cursors, [plan] * len(cursors))])
        for plan in plans
    )
    return (first - second)[:, [TASK, SHAPED]]


def _is_decisive(gaps: Sequence[np.ndarray]) -> bool:
    by_luck = np.sum([gap.var(axis=0, ddof=1) for gap in gaps], axis=0)
    in_all = np.sum([np.square(gap).mean(axis=0) for gap in gaps], axis=0)
    return bool((by_luck > _DECISIVE * in_all).any())
