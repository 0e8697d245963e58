"""Compiled Bellman updates on outcome lists.

Indices are unsigned, which spares Numba's test for negative ones. Callers allocate, which keeps compilation short.
"""

import numba
import numpy as np

kernel = numba.njit(cache=True, error_model="numpy", nogil=True, no_cfunc_wrapper=True)


@kernel
def back_up(
    offsets: np.ndarray,
    successors: np.ndarray,
    probabilities: np.ndarray,
    rewards: np.ndarray,
    gamma: float,
    values: np.ndarray,
    q: np.ndarray,
) -> None:
    """Set each row of the flat table `q` to its reward plus its discounted mean next value."""
    for row in range(len(q)):
        total = 0.0
        for outcome in range(offsets[row], offsets[row + 1]):
            total += probabilities[outcome] * values[successors[outcome]]
        q[row] = rewards[row] + gamma * total


@kernel
def maximise(q: np.ndarray, values: np.ndarray, policy: np.ndarray) -> None:
    """Store each state's best action value, and the first action that has it."""
    for state in range(q.shape[0]):
        best, choice = q[state, 0], 0
        for action in range(1, q.shape[1]):
            better = q[state, action] > best
            choice = action if better else choice
            best = q[state, action] if better else best
        values[state], policy[state] = best, choice


@kernel
def sweep(
    offsets: np.ndarray,
    successors: np.ndarray,
    probabilities: np.ndarray,
    rewards: np.ndarray,
    gamma: float,
    values: np.ndarray,
    backwards: bool,
) -> float:
    """Make one Gauss-Seidel pass, solving each self-loop exactly, and return the largest change."""
    n_states, n_actions = rewards.shape
    change = 0.0
    for step in range(n_states):
        state = np.uint32(n_states - 1 - step if backwards else step)
        best = -np.inf
        for action in range(n_actions):
            row = np.uint64(state * n_actions + action)
            total, stay = 0.0, 0.0
            for outcome in range(offsets[row], offsets[row + np.uint64(1)]):
                if successors[outcome] == state:
                    stay += probabilities[outcome]
                else:
                    total += probabilities[outcome] * values[successors[outcome]]
            value = rewards[state, action] + gamma * total
            if stay > 0:
                value /= 1 - gamma * stay if gamma * stay < 1 else 0.0
            best = value if value > best else best
        moved = abs(best - values[state])
        change = moved if moved > change else change
        values[state] = best
    return change


@kernel
def gather_rows(
    offsets: np.ndarray,
    successors: np.ndarray,
    probabilities: np.ndarray,
    rows: np.ndarray,
    new_offsets: np.ndarray,
    new_successors: np.ndarray,
    new_probabilities: np.ndarray,
) -> None:
    """Copy the outcomes of `rows` into lists of their own."""
    filled = np.uint64(0)
    for index in range(len(rows)):
        for outcome in range(offsets[rows[index]], offsets[rows[index] + 1]):
            new_successors[filled], new_probabilities[filled] = successors[outcome], probabilities[outcome]
            filled += np.uint64(1)
        new_offsets[index + 1] = filled
