"""Chooses the algorithm from the model's structure, and bounds its error."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rewardsmith.tabular.mdp import MDP, ROW_SUM_ERROR
from rewardsmith.tabular.solver.layout import Layout, has_ordered_layout, ordered_layout, plain_layout
from rewardsmith.tabular.solver.mixing import solve_by_mixing
from rewardsmith.tabular.solver.newton import finish
from rewardsmith.tabular.solver.ordered import converge
from rewardsmith.tabular.solver.problem import Problem, Update
from rewardsmith.tabular.solver.undiscounted import solve_undiscounted


def solve_certified(mdp: MDP, gamma: float, pose: Callable[[Layout], Problem]) -> tuple[Layout, Update, float]:
    """Return the layout that suits the model, the solution of the problem posed on it, and a bound on the error."""
    if gamma < 1 and not (mdp.deterministic or has_ordered_layout(mdp) or mdp.terminated.any()):
        problem = pose(plain_layout(mdp))
        if (hard := solve_by_mixing(replace(problem, beta=None))) is not None:
            return _bounded(problem, hard if problem.beta is None else finish(problem, hard.before))
    problem = pose(ordered_layout(mdp))
    if gamma == 1 and problem.layout.longest_episode == np.inf:
        return problem.layout, *solve_undiscounted(problem)
    return _bounded(problem, converge(problem))


def _bounded(problem: Problem, update: Update) -> tuple[Layout, Update, float]:
    """The error is at most one update's, times the number of steps over which errors can add up."""
    leak = 1 - problem.gamma * (1 + ROW_SUM_ERROR)
    horizon = min(1 / leak if leak > 0 else np.inf, 1.001 * problem.layout.longest_episode)  # that length is rounded
    error = update.residual + update.round_off
    return problem.layout, update, error and error * horizon
