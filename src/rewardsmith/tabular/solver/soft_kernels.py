"""The compiled soft maximum. A prior with one row serves every state."""

import math

import numpy as np

from rewardsmith.tabular.solver.kernels import Lists, kernel, mean_next


@kernel
def soften(q: np.ndarray, prior: np.ndarray, beta: float, values: np.ndarray, policy: np.ndarray) -> None:
    """Store each state's soft value and policy."""
    for state in range(len(q)):
        values[state] = _soft_value(q[state], prior[min(state, len(prior) - 1)], beta, policy[state])


@kernel
def soft_sweep(
    lists: Lists,
    rewards: np.ndarray,
    gamma: float,
    values: np.ndarray,
    first: int,
    stop: int,
    prior: np.ndarray,
    beta: float,
    scratch: np.ndarray,
) -> None:
    """Make a Gauss-Seidel pass of soft updates, up or down from `first`. `scratch` has shape (2, A)."""
    offsets, successors, probabilities = lists
    q, policy = scratch[0], scratch[1]
    for state in range(first, stop, 1 if first < stop else -1):
        for action in range(len(q)):
            q[action] = rewards[state, action] + gamma * mean_next(
                offsets, successors, probabilities, values, state * len(q) + action
            )
        values[state] = _soft_value(q, prior[min(state, len(prior) - 1)], beta, policy)


@kernel
def _soft_value(q: np.ndarray, prior: np.ndarray, beta: float, policy: np.ndarray) -> float:
    best, total = -np.inf, 0.0
    for action in range(len(q)):
        best = max(best, q[action])
    for action in range(len(q)):
        policy[action] = prior[action] * math.exp(beta * (q[action] - best))
        total += policy[action]
    for action in range(len(q)):
        policy[action] /= total
    if total < 0.9:
        return best + math.log(total) / beta
    shortfall = 0.0  # near 1, as at a small beta, the total has lost the digits that its logarithm needs
    for action in range(len(q)):
        shortfall += prior[action] * math.expm1(beta * (q[action] - best))
    return best + math.log1p(shortfall) / beta
