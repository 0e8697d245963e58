"""Solves a model whose states are in order: by one pass, by Howard's method or by sweeps."""

import numpy as np

from rewardsmith.tabular.solver.howard import solve_deterministic
from rewardsmith.tabular.solver.newton import finish
from rewardsmith.tabular.solver.problem import Problem, Update
from rewardsmith.tabular.solver.sweeps import sweep_outwards


def converge(problem: Problem) -> Update:
    """Solve a problem in which no policy's return is infinite."""
    layout = problem.layout
    if layout.acyclic:
        values = np.zeros(layout.n_states + 1)
        layout.sweep(problem.rewards, problem.gamma, values)
    else:
        values = problem.lower_bound()
        if layout.deterministic:
            solve_deterministic(layout, problem.rewards, problem.gamma, values)
        else:
            sweep_outwards(problem, values)
    exact = problem.beta is None and (layout.acyclic or layout.deterministic)
    return problem.update(values) if exact else finish(problem, values)
