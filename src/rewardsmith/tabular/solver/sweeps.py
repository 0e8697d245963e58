"""Cheap iterations that settle most stochastic models, and give up soon on the rest."""

import numpy as np

from rewardsmith.tabular.solver.kernels import sweep
from rewardsmith.tabular.solver.problem import Problem

_BLOCK = 16


def sweep_while_fast(problem: Problem, values: np.ndarray) -> None:
    """Run Gauss-Seidel value iteration on `values` for as long as each block of sweeps halves the change."""
    layout, checkpoint = problem.layout, np.inf
    while True:
        for _ in range(_BLOCK):
            change = sweep(*layout.lists, problem.rewards, problem.gamma, values, False)
            if change <= problem.target(layout.round_off(values)):
                return
        if not change < checkpoint / 2:
            return
        checkpoint = change
